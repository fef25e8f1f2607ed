#pragma once

#include <memory>

#include "codegen/jit/loaded_code.h"
#include "codegen_cpu/emit/kernel_emitter.h"
#include "runtime/step.h"

namespace braze::codegen_cpu {

/// The step that runs `code`, which was compiled from `emitted`.
Step kernel_step(const Schedule& schedule, const EmittedKernel& emitted,
                 std::shared_ptr<const LoadedCode> code, const Estimates& estimates);

}  // namespace braze::codegen_cpu
