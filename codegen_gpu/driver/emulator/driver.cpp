#include "codegen_gpu/driver/driver.h"

#include <cstring>

#include "codegen/jit/compiler.h"
#include "codegen_gpu/driver/emulator/emulator.h"
#include "runtime/scratch_pool.h"
#include "support/error.h"
#include "support/hash.h"
#include "support/worker_threads.h"

namespace braze::codegen_gpu {
namespace {

constexpr std::string_view kUsualArchitecture = "gfx942";

/// A launch has ended when it returns, so there is nothing to wait for.
class EmulatedWatch final : public FaultWatch {
 public:
  [[nodiscard]] std::int32_t* status() const override { return &status_; }
  void follow_checks() override { reported_ = status_; }
  std::int32_t wait_for_checks() override { return reported_; }

 private:
  mutable std::int32_t status_ = 0;
  std::int32_t reported_ = 0;
};

class EmulatedGpu final : public Gpu {
 public:
  EmulatedGpu(Architecture architecture, std::uint32_t seed)
      : architecture_(std::move(architecture)), seed_(seed) {}

  [[nodiscard]] const std::string& name() const override { return name_; }
  [[nodiscard]] const Architecture& architecture() const override { return architecture_; }
  [[nodiscard]] std::shared_ptr<const Module> load(const std::string& object,
                                                   int kernel_count) const override {
    return load_emulated(object, kernel_count, architecture_, seed_);
  }

  [[nodiscard]] DLDevice memory() const override { return {kDLCPU, 0}; }
  [[nodiscard]] bool is_synchronous() const override { return true; }
  [[nodiscard]] std::unique_ptr<FaultWatch> watch_faults(void* /*stream*/) const override {
    return std::make_unique<EmulatedWatch>();
  }
  void wait(void* /*stream*/) const override {}
  [[nodiscard]] std::shared_ptr<std::byte> allocate(std::size_t bytes) const override {
    const auto memory = std::make_shared<Scratch>(bytes);
    return {memory, memory->data()};
  }
  void copy(void* to, const void* from, std::size_t bytes, void* /*stream*/) const override {
    std::memcpy(to, from, bytes);
  }

 private:
  std::string name_ = "the emulator";
  Architecture architecture_;
  std::uint32_t seed_;
};

class EmulatorDriver final : public Driver {
 public:
  [[nodiscard]] std::string_view name() const override { return "hip-emu"; }
  [[nodiscard]] DLDeviceType memory_type() const override { return kDLCPU; }
  [[nodiscard]] Architecture architecture(std::string_view id) const override {
    return (id.starts_with("sm") ? cuda_driver() : hip_driver()).architecture(id);
  }
  [[nodiscard]] std::shared_ptr<const Gpu> open(const GpuRequest& request) const override {
    return std::make_shared<const EmulatedGpu>(
        architecture(request.architecture.empty() ? kUsualArchitecture : request.architecture),
        request.emulator_seed);
  }

  [[nodiscard]] std::string compiler() const override { return compiler_version(); }
  [[nodiscard]] std::string fingerprint(const Architecture& /*architecture*/) const override {
    return compiler_fingerprint(host_isa()) + digest_parts({emulated_builtins_source()}).hex();
  }

  /// The program's text stays as it is, between the builtins and the entry points.
  [[nodiscard]] std::string compile(const GpuProgram& program,
                                    const Architecture& /*architecture*/) const override {
    std::string source = fmt::format("{}\n#line 1\n{}", emulated_builtins_source(), program.text());
    for (int k = 0; k < std::ssize(program.kernels); ++k) {
      source += fmt::format(
          "extern \"C\" void {}(void** arguments) {{ braze::codegen_gpu::emulated::call(bz::{}, "
          "arguments); "
          "}}\n",
          emulated_entry_name(k), kernel_name(k));
    }
    // The caller's stack may be too small for a compiler.
    std::string object;
    run_on_workers("compiling GPU kernels", 1,
                   [&](std::size_t) { object = compile_to_object(source, host_isa()); });
    return object;
  }

  [[nodiscard]] std::map<std::string, Resources> resources(
      std::string_view /*object*/) const override {
    return {};
  }
  [[nodiscard]] std::map<std::string, std::string> assembly(
      std::string_view object, const Architecture& /*architecture*/) const override {
    return disassemble(object, "x86-64");
  }
};

}  // namespace

const Driver& emulator_driver() {
  static const EmulatorDriver driver;
  return driver;
}

}  // namespace braze::codegen_gpu
