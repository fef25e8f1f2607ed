#include "codegen_cpu/kernels/gemm/gemm.h"

constinit const braze::codegen_cpu::GemmKernel braze::codegen_cpu::kGemmSse42 =
    braze::codegen_cpu::sse42::kGemm;
