#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "codegen/jit/loaded_code.h"
#include "codegen_cpu/emit/entry_point.h"
#include "codegen_cpu/emit/schedule.h"
#include "runtime/step.h"

namespace braze::codegen_cpu {

/// Does units [begin, end). Buffer k of the kernel is buffers[ids[k]].
using KernelFunction = void(void* const* buffers, const int* ids, const std::int64_t* symbols,
                            std::int32_t* status, const int* faults, std::int64_t begin,
                            std::int64_t end, std::byte* scratch);

struct EmittedKernel {
  std::string source;  ///< Follows the prelude, and defines kKernelSymbol.
  Expr units;
  Expr scratch_bytes;
};

EmittedKernel emit_kernel(const Schedule& schedule);

/// The step that runs `code`, which was compiled from `emitted`.
Step kernel_step(const Schedule& schedule, const EmittedKernel& emitted,
                 std::shared_ptr<const LoadedCode> code, const Estimates& estimates);

}  // namespace braze::codegen_cpu
