#include "codegen_cpu/kernels/gemm/gemm.h"

constinit const braze::codegen_cpu::GemmKernel braze::codegen_cpu::kGemmAvx512 =
    braze::codegen_cpu::avx512::kGemm;
