#include "codegen_cpu/kernels/gemm/gemm.h"
#include "codegen_cpu/kernels/kernels.h"

namespace braze::codegen_cpu::BRAZE_ISA {

constinit const GemmKernel kKernel = kGemm;

}  // namespace braze::codegen_cpu::BRAZE_ISA
