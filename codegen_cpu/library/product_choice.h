#pragma once

#include <string>

#include "codegen_cpu/library/product_kernel.h"
#include "jit/isa.h"

namespace braze {

struct ProductSize {
  std::int64_t batches = 1;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  bool depthwise = false;
};

/// How a product is done. A unit of work is one region of one batch.
struct ProductChoice {
  Blocking blocking{};
  std::int64_t region_rows = 0;
  std::int64_t region_columns = 0;
  double cycles = 0;  ///< Of all units together.
};

/// The cheapest way by a cost model. What decides the order of additions does not depend on
/// `threads`, so results do not either. Only the sizes and strides of `product` matter.
ProductChoice choose_product(const Product& product, const ProductSize& size, Isa isa, int threads);

std::string describe(const ProductChoice& choice);

}  // namespace braze
