#include "codegen_cpu/kernels/gemm/gemm.h"

constinit const braze::codegen_cpu::GemmKernel braze::codegen_cpu::kGemmAvx2 =
    braze::codegen_cpu::avx2::kGemm;
