#pragma once

#include <algorithm>

#include "codegen_gpu/driver/architecture.h"
#include "codegen_gpu/emit/kernel.h"
#include "lowering/ir/loop_ir.h"

// Each kind of step as a kernel.

namespace braze::codegen_gpu {

struct EmitContext {
  const Program& program;
  const Architecture& architecture;
  bool deterministic = false;  ///< These two are the options.
  bool tf32 = false;
  std::size_t most_candidates = 1;
};

/// Kernels that do the same with blocks of different shapes. The first is expected to be fastest.
using Candidates = std::vector<GpuKernel>;

/// None for a host call or for control flow.
Candidates emit_step(const ProgramStep& step, const EmitContext& context);

Candidates emit_loops(const Kernel& kernel, const EmitContext& context);
/// Any kind of GEMM, with its epilogue.
Candidates emit_gemm(const Call& call, const EmitContext& context);
Candidates emit_attention(const Call& call, const EmitContext& context);
Candidates emit_sort(const Call& call, const EmitContext& context);

/// The distinct kernels that `emit` makes of the first `shapes`.
template <class Shapes, class Emit>
Candidates candidates_for(const Shapes& shapes, const EmitContext& context, Emit emit) {
  Candidates kernels;
  for (const auto& shape : shapes) {
    if (kernels.size() == context.most_candidates) break;
    GpuKernel kernel = emit(shape);
    const auto is_same = [&](const GpuKernel& other) {
      return other.text == kernel.text && other.threads == kernel.threads;
    };
    if (std::ranges::none_of(kernels, is_same)) kernels.push_back(std::move(kernel));
  }
  return kernels;
}

}  // namespace braze::codegen_gpu
