#include "codegen_cpu/kernels/int8/gemm.h"

namespace braze::codegen_cpu {

constinit const GemmKernel kIntegerAvx2 =
    braze::codegen_cpu::avx2::kInteger<braze::codegen_cpu::avx2::PairDot>;
constinit const GemmKernel kIntegerAvx2Vnni =
    braze::codegen_cpu::avx2::kInteger<braze::codegen_cpu::avx2::QuadDot>;

}  // namespace braze::codegen_cpu
