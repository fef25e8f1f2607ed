#include "codegen_cpu/templates/product_integer.h"

namespace braze {

constinit const ProductKernel kIntegerAvx512 = simd::avx512::kInteger<simd::avx512::PairDot>;
constinit const ProductKernel kIntegerAvx512Vnni = simd::avx512::kInteger<simd::avx512::QuadDot>;
constinit const ProductKernel kIntegerAmx =
    simd::avx512::kIntegerInTiles<simd::avx512::Amx, simd::avx512::QuadDot>;

}  // namespace braze
