#include "capture/onnx/element.h"

#include <bit>
#include <cmath>

namespace braze::capture::onnx {
namespace {

constexpr std::int64_t kFinest = 1024;
constexpr std::int64_t kWholeInFloat32 = 1 << 24;

Element whole(const Expr& value) { return Fraction{checked_length(value)}; }

bool is_within(const Expr& value, std::int64_t bound, Sizes& sizes) {
  return sizes.is_at_most(value, bound) && sizes.is_at_most(-bound, value);
}

std::optional<Element> of_constants(Op op, DType from, DType to, std::span<const Scalar> operands) {
  if (const auto folded = fold(op, from, operands)) return element_of(*folded);
  const double a = to_double(operands.front()), b = to_double(operands.back());
  if (op == Op::Cast) {
    // What these convert to is left to the generated code.
    const bool is_odd =
        (from == DType::U64 && a < 0) ||
        (is_float(from) && !is_float(to) &&
         !(a >= to_double(lowest(to)) && a < std::min(to_double(highest(to)), 1e18)));
    return is_odd ? std::nullopt : std::optional(element_of(convert(operands[0], to)));
  }
  if (!is_float(from) || std::isnan(a) || std::isnan(b)) return std::nullopt;
  if (op == Op::Floor) return std::floor(a);
  if (op == Op::Ceil) return std::ceil(a);
  if (op == Op::Round) return std::nearbyint(a);
  if (op == Op::Maximum || op == Op::Minimum) return (a < b) == (op == Op::Maximum) ? b : a;
  return std::nullopt;
}

/// Rounds towards 0. `b` is positive.
Expr truncated(const Expr& a, const Expr& b, Sizes& sizes) {
  if (const auto exact = exact_div(a, b)) return *exact;
  return sizes.is_at_most(0, a) ? floor_div(a, b) : -floor_div(-a, b);
}

std::optional<Expr> of_integers(Op op, const Expr& a, const Expr& b, Sizes& sizes) {
  if (op == Op::Add) return a + b;
  if (op == Op::Sub) return a - b;
  if (op == Op::Mul) return a * b;
  if (op == Op::Neg) return -a;
  if (op == Op::Abs) return sizes.larger(a, -a);
  if (op == Op::Maximum) return sizes.larger(a, b);
  if (op == Op::Minimum) return sizes.smaller(a, b);
  if (op == Op::Eq || op == Op::Ne) return Expr(sizes.are_equal(a, b) == (op == Op::Eq));
  if (op == Op::Le) return Expr(sizes.is_at_most(a, b));
  if (op == Op::Lt) return Expr(!sizes.is_at_most(b, a));
  const bool divides = op == Op::TruncDivide || op == Op::Remainder || op == Op::Fmod;
  if (!divides || !sizes.is_at_most(1, b)) return std::nullopt;
  if (op == Op::Remainder) return mod(a, b);
  return op == Op::Fmod ? a - truncated(a, b, sizes) * b : truncated(a, b, sizes);
}

std::optional<Fraction> fraction_of(const Element& element) {
  const auto* real = std::get_if<double>(&element);
  if (real == nullptr) return std::get<Fraction>(element);
  for (std::int64_t scale = 1; scale <= kFinest && std::abs(*real) < kWholeInFloat32; scale *= 2) {
    const double scaled = *real * static_cast<double>(scale);
    if (scaled == std::floor(scaled)) return Fraction{static_cast<std::int64_t>(scaled), scale};
  }
  return std::nullopt;
}

std::optional<Fraction> of_fractions(Op op, DType to, const Fraction& a, const Fraction& b,
                                     Sizes& sizes) {
  if (op == Op::Floor) return Fraction{floor_div(a.numerator, a.denominator)};
  if (op == Op::Ceil) return Fraction{ceil_div(a.numerator, a.denominator)};
  if (op == Op::Cast && !is_float(to))
    return Fraction{truncated(a.numerator, a.denominator, sizes)};
  for (const std::uint64_t denominator : {a.denominator, b.denominator}) {
    if (!std::has_single_bit(denominator) || denominator > kFinest) return std::nullopt;
  }
  const Expr left = a.numerator * b.denominator, right = b.numerator * a.denominator;
  const std::int64_t both = a.denominator * b.denominator;
  if (op == Op::Cast) return a;
  if (op == Op::Add) return Fraction{left + right, both};
  if (op == Op::Sub) return Fraction{left - right, both};
  if (op == Op::Mul) return Fraction{a.numerator * b.numerator, both};
  if (op == Op::Div && right.as_constant() > 0) return Fraction{left, right.constant_term()};
  return std::nullopt;
}

}  // namespace

Element element_of(Scalar value) {
  const auto* real = std::get_if<double>(&value);
  return real != nullptr ? Element(*real) : Fraction{std::get<std::int64_t>(value)};
}

std::optional<Scalar> scalar_of(const Element& element) {
  const auto* fraction = std::get_if<Fraction>(&element);
  return fraction != nullptr ? std::optional<Scalar>(fraction->numerator.as_constant())
                             : std::get<double>(element);
}

std::optional<Element> evaluate(Op op, DType from, DType to, std::span<const Element> operands,
                                Sizes& sizes) {
  std::vector<Scalar> constants;
  for (const Element& operand : operands) {
    if (const auto constant = scalar_of(operand)) constants.push_back(*constant);
  }
  if (op == Op::Where)
    return operands[sizes.fixed(std::get<Fraction>(operands[0]).numerator) ? 1 : 2];
  if (constants.size() == operands.size()) {
    if (auto result = of_constants(op, from, to, constants)) return result;
    if (is_float(from) || op == Op::Cast) return std::nullopt;
  }
  const auto is_wide = [](DType dtype) { return byte_size(dtype) >= 4 && !is_unsigned(dtype); };
  const auto a = fraction_of(operands.front()), b = fraction_of(operands.back());
  if (!a || !b || !is_wide(from) || (op == Op::Cast && !is_wide(to))) return std::nullopt;
  std::optional<Fraction> result;
  if (is_float(from) || op == Op::Cast) {
    result = of_fractions(op, to, *a, *b, sizes);
  } else if (const auto integer = of_integers(op, a->numerator, b->numerator, sizes)) {
    result = Fraction{*integer};
  }
  if (!result) return std::nullopt;
  const Expr numerator = checked_length(result->numerator);
  if (!is_float(to))
    return to != DType::I32 || is_within(numerator, INT32_MAX, sizes)
               ? std::optional(whole(numerator))
               : std::nullopt;
  if (!is_within(numerator, kWholeInFloat32, sizes)) return std::nullopt;
  if (!numerator.is_constant()) return *result;
  const double real =
      static_cast<double>(numerator.constant_term()) / static_cast<double>(result->denominator);
  return element_of(convert(real, to));
}

}  // namespace braze::capture::onnx
