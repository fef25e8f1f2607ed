#include "codegen_cpu/kernels/int8/gemm.h"

namespace braze::codegen_cpu {

constinit const GemmKernel kIntegerAvx512 =
    braze::codegen_cpu::avx512::kInteger<braze::codegen_cpu::avx512::PairDot>;
constinit const GemmKernel kIntegerAvx512Vnni =
    braze::codegen_cpu::avx512::kInteger<braze::codegen_cpu::avx512::QuadDot>;
constinit const GemmKernel kIntegerAmx =
    braze::codegen_cpu::avx512::kIntegerInTiles<braze::codegen_cpu::avx512::Amx,
                                                braze::codegen_cpu::avx512::QuadDot>;

}  // namespace braze::codegen_cpu
