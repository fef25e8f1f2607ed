#include "codegen_cpu/kernels/kernels.h"

#include "codegen_cpu/kernels/int8/gemm.h"
#include "codegen_cpu/kernels/quantized/gemm.h"
#include "codegen_cpu/kernels/rows/embedding_bag.h"
#include "codegen_cpu/kernels/rows/sort.h"

namespace braze::codegen_cpu::BRAZE_ISA {

constinit const Kernels kKernels{
    .float32 = &kFloatKernels,
    .float64 = &float64::kFloatKernels,
    .attention32 = &kAttention,
    .attention64 = &float64::kAttention,
    .rows = {sort_row, sum_bags},
    .int8 = kInteger<PairDot>,
#if defined(__AVX2__)
    .int8_vnni = kInteger<QuadDot>,
#endif
    .quantized = kQuantized<false>,
#if defined(__AVX2__)
    .quantized_vnni = kQuantized<true>,
#endif
};

}  // namespace braze::codegen_cpu::BRAZE_ISA
