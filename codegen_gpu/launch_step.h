#pragma once

#include <memory>

#include "codegen_gpu/kernel.h"
#include "codegen_gpu/module.h"
#include "runtime/step.h"

namespace braze {

/// The step that launches `kernel`, which is number `number` of the module.
std::shared_ptr<const Step> launch_step(GpuKernel kernel, std::shared_ptr<const Module> module,
                                        int number);

}  // namespace braze
