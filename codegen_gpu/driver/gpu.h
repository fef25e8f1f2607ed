#pragma once

#include <memory>
#include <string>

#include "codegen_gpu/module.h"
#include "runtime/device.h"

namespace braze {

/// An AMD GPU of this machine, through libamdhip64.
struct Gpu {
  int ordinal = 0;
  std::string name;
  std::string architecture;  ///< With its features.
  /// It can use any host memory as it is, as an MI300A can with XNACK on.
  bool reaches_host_memory = false;
};

/// The calling thread's current GPU, or the one with this ordinal.
Gpu current_gpu();
Gpu gpu_at(int ordinal);

/// A module is never unloaded, because queued kernels and captured HIP graphs may still use it.
/// Loading the same code again gives the same module.
std::shared_ptr<const Module> load_on_gpu(const Gpu& gpu, const std::string& code_object,
                                          int kernel_count);

/// For one plan: it has a status word of its own.
std::shared_ptr<const Device> as_device(const Gpu& gpu, DLDevice memory, bool is_synchronous);

}  // namespace braze
