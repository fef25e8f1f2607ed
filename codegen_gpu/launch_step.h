#pragma once

#include <functional>
#include <memory>

#include "codegen_gpu/driver/driver.h"
#include "codegen_gpu/emit/kernel.h"
#include "runtime/step.h"

namespace braze::codegen_gpu {

inline constexpr std::int64_t kPointerAlignment = 16;

struct LoadedKernel {
  std::shared_ptr<const Module> module;
  int number = 0;
  /// Set if the kernel counts on its pointers having that alignment. It gives a module whose only
  /// kernel is the same but takes any, and is called once, by the first launch that needs that.
  std::function<std::shared_ptr<const Module>()> load_unaligned = {};
};

Step launch_step(GpuKernel kernel, LoadedKernel loaded);

}  // namespace braze::codegen_gpu
