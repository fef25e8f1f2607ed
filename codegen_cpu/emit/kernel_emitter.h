#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "codegen_cpu/emit/entry_point.h"
#include "codegen_cpu/emit/schedule.h"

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

}  // namespace braze::codegen_cpu
