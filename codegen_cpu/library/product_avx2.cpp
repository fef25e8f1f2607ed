#include "codegen_cpu/templates/product.h"

constinit const braze::ProductKernel braze::kProductAvx2 = simd::avx2::kProduct;
