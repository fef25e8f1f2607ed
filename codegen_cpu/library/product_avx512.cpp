#include "codegen_cpu/templates/product.h"

constinit const braze::ProductKernel braze::kProductAvx512 = simd::avx512::kProduct;
