#include "codegen_cpu/templates/product_integer.h"

namespace braze {

constinit const ProductKernel kIntegerAvx2 = simd::avx2::kInteger<simd::avx2::PairDot>;
constinit const ProductKernel kIntegerAvx2Vnni = simd::avx2::kInteger<simd::avx2::QuadDot>;

}  // namespace braze
