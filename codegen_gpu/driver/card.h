#pragma once

// A real GPU. HIP's module API and CUDA's driver API are nearly the same, so one Gpu serves both.

#include <functional>

#include "codegen_gpu/driver/driver.h"

namespace braze::codegen_gpu {

/// The vendor's functions. A result of 0 is success.
class CardApi {
 public:
  struct Properties {
    std::string name;
    Architecture architecture;
    /// It can use any host memory as it is, as an MI300A can with XNACK on.
    bool reaches_host_memory = false;
  };

  virtual ~CardApi() = default;

  /// Throws unless `result` is 0. `action` is such as "load a module".
  virtual void check(int result, std::string_view action) const = 0;
  [[nodiscard]] virtual int current_ordinal() const = 0;
  [[nodiscard]] virtual Properties describe(int ordinal) const = 0;
  /// Makes a GPU this thread's current one. The result, if there is one, undoes that.
  [[nodiscard]] virtual std::function<void()> make_current(int ordinal) const = 0;
  /// What load_module takes of a compiled program: one image for all kernels, or one for each.
  [[nodiscard]] virtual std::vector<std::string> images_in(const std::string& object) const {
    return {object};
  }
  /// Comes before a launch with that much LDS.
  virtual void allow_lds(void* /*kernel*/, int /*bytes*/, const Architecture& /*of_gpu*/) const {}

  int (*load_module)(void** module, const void* image) = nullptr;
  int (*find_kernel)(void** kernel, void* module, const char* name) = nullptr;
  int (*launch)(void* kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                unsigned block_y, unsigned block_z, unsigned lds_bytes, void* stream,
                void** arguments, void** extra) = nullptr;
  int (*wait_for_stream)(void* stream) = nullptr;
  int (*wait_for_gpu)() = nullptr;
  int (*is_capturing)(void* stream, int* status) = nullptr;
  int (*record_event)(void* event, void* stream) = nullptr;
  int (*wait_for_event)(void* event) = nullptr;
  int (*create_event)(void** event, unsigned flags) = nullptr;
  int (*allocate)(void** memory, std::size_t bytes) = nullptr;
  int (*free)(void* memory) = nullptr;
  /// Host memory that has the same address on every GPU, whose writes the host sees.
  std::function<int(void** memory, std::size_t bytes)> allocate_pinned;
  /// Either end may be in host memory.
  std::function<int(void* to, const void* from, std::size_t bytes, void* stream)> copy;
};

/// Driver::open(). `api` lives as long as the process.
std::shared_ptr<const Gpu> open_card(const Driver& driver, const CardApi& api,
                                     const GpuRequest& request);

}  // namespace braze::codegen_gpu
