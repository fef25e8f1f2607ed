#pragma once

#include <string_view>
#include <vector>

#include "codegen_cpu/library/product_problem.h"

namespace braze {

/// A method, and whether a step of its own has packed the right operand for it.
struct ProductWay {
  ProductMethod method = ProductMethod::PackRight;
  bool prepacked = false;
  bool operator==(const ProductWay&) const = default;
};

/// When a step of its own could pack the right operand.
enum class Prepacking : std::uint8_t { Never, OnEachCall, Once };

/// The ways to do a problem that has rows, the cheapest first by a cost model. The way decides the
/// order of additions, so the thread count plays no part.
std::vector<ProductWay> rank_ways(const ProductProblem& problem, const ProductKernel& kernel,
                                  Prepacking prepacking);

/// How a product is shared out. A unit of work is one region of one batch.
struct ProductChoice {
  Blocking blocking{};
  std::int64_t region_rows = 0;
  std::int64_t region_columns = 0;
  bool units_run_down = false;  ///< Consecutive units lie below each other, or else side by side.
  bool needs_long_ranges = false;
  double cycles = 0;  ///< Of all units together.
};

ProductChoice share_product(const ProductProblem& problem, const ProductKernel& kernel,
                            ProductWay way, int threads);

std::string_view name(ProductWay way);
/// What the way does, and where the cost model prefers it.
std::string_view describe(ProductWay way);

}  // namespace braze
