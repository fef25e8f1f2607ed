#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "codegen_gpu/driver/architecture.h"
#include "runtime/device.h"

// All that differs between HIP, CUDA and the emulator. Code above this interface sees only an
// Architecture, so the same schedules and emitters serve every GPU.

namespace braze::codegen_gpu {

struct GpuProgram {
  std::string prelude;
  std::vector<std::string> kernels;  ///< Their definitions, named by kernel_name() from 0 on.

  [[nodiscard]] std::string text() const {
    std::string whole = prelude;
    for (const std::string& kernel : kernels) whole += kernel;
    return whole;
  }
};

inline std::string kernel_name(int number) { return "kernel_" + std::to_string(number); }

/// What a compiled kernel takes up.
struct Resources {
  int vector_registers = 0;  ///< On CDNA, the accumulation registers too.
  int spilled_registers = 0;
  int private_bytes = 0;  ///< Memory for each thread: spills, and arrays that are indexed.
};

struct Launch {
  int kernel = 0;
  std::uint32_t blocks = 0;
  std::uint32_t threads = 0;
  std::uint32_t lds_bytes = 0;
  void** arguments = nullptr;  ///< The address of each.
  void* stream = nullptr;
};

/// A program that is ready to run. Any thread may launch its kernels.
class Module {
 public:
  virtual ~Module() = default;
  virtual void launch(const Launch& launch) const = 0;
};

struct GpuRequest {
  std::optional<int> ordinal = {};  ///< Without one, the calling thread's current GPU.
  bool uses_host_memory = false;    ///< The tensors are there, rather than on the GPU.
  bool is_synchronous = false;
  /// The GPU must be of this kind, and gets the code that the name alone would give. Empty for any.
  std::string architecture = {};
  std::uint32_t emulator_seed = 0;
};

class Gpu : public Device {
 public:
  [[nodiscard]] virtual const std::string& name() const = 0;
  [[nodiscard]] virtual const Architecture& architecture() const = 0;
  /// `object` is from Driver::compile().
  [[nodiscard]] virtual std::shared_ptr<const Module> load(const std::string& object,
                                                           int kernel_count) const = 0;
};

class Driver {
 public:
  virtual ~Driver() = default;

  /// In targets, and as the kind of the cache's entries.
  [[nodiscard]] virtual std::string_view name() const = 0;
  /// The memory of its GPUs. That of the emulator is the host's.
  [[nodiscard]] virtual DLDeviceType memory_type() const = 0;
  /// A name that is not of this driver's form is ErrorKind::InvalidArgument.
  [[nodiscard]] virtual Architecture architecture(std::string_view id) const = 0;
  [[nodiscard]] virtual std::shared_ptr<const Gpu> open(const GpuRequest& request) const = 0;

  // The rest need no GPU.

  /// The compiler, for people.
  [[nodiscard]] virtual std::string compiler() const = 0;
  /// Everything but the program that decides what compile() returns.
  [[nodiscard]] virtual std::string fingerprint(const Architecture& architecture) const = 0;
  [[nodiscard]] virtual std::string compile(const GpuProgram& program,
                                            const Architecture& architecture) const = 0;
  /// These two are by kernel name. A kernel of which the compiler has said nothing has no entry.
  [[nodiscard]] virtual std::map<std::string, Resources> resources(
      std::string_view object) const = 0;
  [[nodiscard]] virtual std::map<std::string, std::string> assembly(
      std::string_view object, const Architecture& architecture) const = 0;
};

const Driver& hip_driver();
const Driver& cuda_driver();
/// It runs the kernels of any architecture on the calling thread. Each thread of a block runs until
/// it has to wait for others. With a seed other than 0, blocks, waves and lanes take their turns in
/// a random order.
const Driver& emulator_driver();

std::span<const Driver* const> all_drivers();
/// These two return null if there is none.
const Driver* driver_named(std::string_view name);
const Driver* driver_of(DLDevice gpu_memory);

/// The texts of prelude/prelude.h and driver/emulator/builtins.h, with their includes expanded.
std::string_view gpu_prelude_source();
std::string_view emulated_builtins_source();

}  // namespace braze::codegen_gpu
