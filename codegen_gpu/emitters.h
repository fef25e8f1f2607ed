#pragma once

#include "codegen_gpu/architecture.h"
#include "codegen_gpu/kernel.h"
#include "lowering/loop_ir.h"

// Each kind of step as a HIP kernel.

namespace braze {

GpuKernel emit_loops(const Kernel& kernel, const Program& program,
                     const Architecture& architecture);
/// A Matmul or a Conv, with its epilogue.
GpuKernel emit_product(const Call& call, const Program& program, const Architecture& architecture);
GpuKernel emit_attention(const Call& call, const Program& program,
                         const Architecture& architecture);
GpuKernel emit_sort(const Call& call);

}  // namespace braze
