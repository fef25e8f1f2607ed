#pragma once

#include <memory>

#include "codegen_cpu/kernel_emitter.h"
#include "jit/loaded_code.h"
#include "runtime/step.h"

namespace braze {

/// The step that runs `code`, which was compiled from `emitted`.
std::shared_ptr<const Step> kernel_step(const Schedule& schedule, const EmittedKernel& emitted,
                                        std::shared_ptr<const LoadedCode> code,
                                        const Estimates& estimates);

}  // namespace braze
