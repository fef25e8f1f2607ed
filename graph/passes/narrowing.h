#pragma once

#include <optional>

#include "graph/ir/builder.h"

// Finds the narrow values that a wide one was made from. What these functions add to the graph in
// vain is dead code.

namespace braze::graph {

/// The same values in the dtype that they were cast from, if `accepts` that.
std::optional<Value> before_cast(Value x, bool (*accepts)(DType));

/// (stored - zero) * scale. All have one shape; `stored` has 8 bits, and `zero` is whole.
struct Quantized {
  Value stored;
  std::optional<Value> zero = {};
  std::optional<Value> scale = {};

  /// False if the zero or the scale may change along this axis.
  [[nodiscard]] bool is_uniform_along(int axis) const;
  /// The longest groups along this axis within which they surely do not.
  [[nodiscard]] std::int64_t group_along(int axis) const;
  /// The same values, stored as `dtype`.
  [[nodiscard]] Quantized stored_as(DType dtype) const;
};

std::optional<Quantized> as_quantized(Value x);

/// The largest n for which `x` surely holds each position along the axis n times in a row.
std::int64_t repeats_along(Value x, int axis);

/// `x` with an extent of 1 on each axis along which it does not vary, but for the last `kept`.
Value compacted(Value x, int kept = 0);

}  // namespace braze::graph
