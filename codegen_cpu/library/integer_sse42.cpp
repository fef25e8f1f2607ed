#include "codegen_cpu/templates/product_integer.h"

namespace braze {

constinit const ProductKernel kIntegerSse42 = simd::sse42::kInteger<simd::sse42::PairDot>;

}  // namespace braze
