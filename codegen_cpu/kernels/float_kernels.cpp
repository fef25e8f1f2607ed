#include "codegen_cpu/kernels/gemm/gemm.h"
#include "codegen_cpu/kernels/kernels.h"
#include "codegen_cpu/kernels/rows/fft.h"

namespace braze::codegen_cpu::BRAZE_ISA {

constinit const FloatKernels kFloatKernels{kGemm, transform_rows};

}  // namespace braze::codegen_cpu::BRAZE_ISA
