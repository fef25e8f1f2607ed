#include "codegen_cpu/templates/product.h"

constinit const braze::ProductKernel braze::kProductSse42 = simd::sse42::kProduct;
