#pragma once

#include <span>

#include "graph/ir/builder.h"

namespace braze::graph {

/// A convolution as a sum of products for each element of its result.
class ConvTerms {
 public:
  ConvTerms(node::Conv settings, Shape image, const Shape& weight);

  /// The filters of one group.
  [[nodiscard]] const Expr& filters() const { return filters_; }
  /// What a sum runs over: the taps along each spatial axis, then the channels of a group.
  [[nodiscard]] const Shape& terms() const { return terms_; }

  /// Where a term's factors are. `place` is the result's batch position and pixel.
  [[nodiscard]] IndexMap in_image(const Expr& group, std::span<const Expr> place,
                                  std::span<const Expr> term) const;
  [[nodiscard]] IndexMap in_weight(const Expr& group, const Expr& filter,
                                   std::span<const Expr> term) const;

 private:
  node::Conv settings_;
  Shape image_;
  Expr filters_;
  Shape terms_;
};

/// A convolution of any dtype and settings, from a Mul and a Reduce. `result` is its shape.
Value conv_as_reduction(const node::Conv& settings, Value image, Value weight, const Shape& result);
/// One that is not transposed, as a matmul of a copy of all its windows (im2col).
Value conv_as_matmul(const node::Conv& settings, Value image, Value weight, const Shape& result);

/// What ConvWeightGradient computes, in the same two ways. `weight` is its shape.
Value weight_gradient_as_reduction(const node::Conv& settings, Value image, Value gradient,
                                   const Shape& weight);
Value weight_gradient_as_matmul(const node::Conv& settings, Value image, Value gradient,
                                const Shape& weight);

}  // namespace braze::graph
