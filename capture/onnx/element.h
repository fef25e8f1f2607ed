#pragma once

#include <optional>
#include <span>
#include <variant>

#include "capture/onnx/sizes.h"

namespace braze::capture::onnx {

/// An integer, or a float that has been made from sizes with no rounding but in a last division.
struct Fraction {
  Expr numerator;
  std::int64_t denominator = 1;
  bool operator==(const Fraction&) const = default;
};

/// An element of a tensor that is known while compiling. A constant float is a double.
using Element = std::variant<Fraction, double>;

Element element_of(Scalar value);
std::optional<Scalar> scalar_of(const Element& element);

/// What a Pointwise gives, if that can be said. `from` is the dtype of its last operand.
std::optional<Element> evaluate(Op op, DType from, DType to, std::span<const Element> operands,
                                Sizes& sizes);

}  // namespace braze::capture::onnx
