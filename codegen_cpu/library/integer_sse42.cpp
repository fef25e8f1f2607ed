#include "codegen_cpu/kernels/int8/gemm.h"

namespace braze::codegen_cpu {

constinit const GemmKernel kIntegerSse42 =
    braze::codegen_cpu::sse42::kInteger<braze::codegen_cpu::sse42::PairDot>;

}  // namespace braze::codegen_cpu
