#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <limits>
#include <optional>
#include <variant>

#include "graph/ir/builder.h"

// Arithmetic on values, so that a lowering reads like its formula. A dtype that an op does not
// take is an Unsupported error.
namespace braze::capture::aten {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

/// A value, or a number that takes the dtype of the value beside it.
class Operand {
 public:
  // NOLINTBEGIN(*-explicit-*)
  Operand(Value value) : held_(value) {}
  Operand(double number) : held_(Scalar{number}) {}
  Operand(Scalar number) : held_(number) {}
  template <std::integral T>
  Operand(T number) : held_(Scalar{static_cast<std::int64_t>(number)}) {}
  // NOLINTEND(*-explicit-*)

  [[nodiscard]] const Value* value() const { return std::get_if<Value>(&held_); }
  [[nodiscard]] Value beside(Value other) const;

 private:
  std::variant<Value, Scalar> held_;
};

Value cast(Value x, DType dtype);
Value widen(Value x);
/// A constant with the dtype of `like`.
Value constant(Value like, Scalar number, Shape shape = {});
/// A size as a 0-d value with the dtype of `like`.
Value number(Value like, const Expr& size);
std::optional<Scalar> literal_of(Value x);
bool is_literal(Value x, double number);

/// At least one operand is a value.
Value apply(Op op, std::initializer_list<Operand> operands);

inline Value operator+(Operand a, Operand b) { return apply(Op::Add, {a, b}); }
inline Value operator-(Operand a, Operand b) { return apply(Op::Sub, {a, b}); }
inline Value operator*(Operand a, Operand b) { return apply(Op::Mul, {a, b}); }
inline Value operator/(Operand a, Operand b) { return apply(Op::Div, {a, b}); }
inline Value operator<(Operand a, Operand b) { return apply(Op::Lt, {a, b}); }
inline Value operator<=(Operand a, Operand b) { return apply(Op::Le, {a, b}); }
inline Value operator>(Operand a, Operand b) { return b < a; }
inline Value operator>=(Operand a, Operand b) { return b <= a; }
inline Value operator&(Operand a, Operand b) { return apply(Op::And, {a, b}); }
inline Value operator|(Operand a, Operand b) { return apply(Op::Or, {a, b}); }
inline Value operator-(Value x) { return apply(Op::Neg, {x}); }
inline Value operator!(Value x) { return apply(Op::Xor, {cast(x, DType::Bool), 1}); }
inline Value eq(Operand a, Operand b) { return apply(Op::Eq, {a, b}); }
inline Value ne(Operand a, Operand b) { return apply(Op::Ne, {a, b}); }
Value where(Value condition, Operand a, Operand b);
inline Value maximum(Operand a, Operand b) { return apply(Op::Maximum, {a, b}); }
inline Value minimum(Operand a, Operand b) { return apply(Op::Minimum, {a, b}); }
/// These keep a NaN or a signed zero of `x`, and ignore a NaN bound.
inline Value at_least(Value x, Operand low) { return where(x < low, low, x); }
inline Value at_most(Value x, Operand high) { return where(x > high, high, x); }
inline Value clamp(Value x, Operand low, Operand high) { return at_most(at_least(x, low), high); }

inline Value abs(Value x) { return apply(Op::Abs, {x}); }
inline Value floor(Value x) { return apply(Op::Floor, {x}); }
inline Value sqrt(Value x) { return apply(Op::Sqrt, {x}); }
inline Value rsqrt(Value x) { return 1 / sqrt(x); }
inline Value exp(Value x) { return apply(Op::Exp, {x}); }
inline Value log(Value x) { return apply(Op::Log, {x}); }
inline Value log1p(Value x) { return apply(Op::Log1p, {x}); }
inline Value tanh(Value x) { return apply(Op::Tanh, {x}); }
inline Value sigmoid(Value x) { return apply(Op::Sigmoid, {x}); }
inline Value square(Value x) { return x * x; }
Value sign(Value x);
inline Value is_nan(Value x) { return ne(x, x); }
inline Value is_inf(Value x) { return is_float(x.dtype()) ? eq(abs(x), kInfinity) : is_nan(x); }
/// Whether a position lies on an axis of this extent.
inline Value is_within(Value at, const Expr& extent) {
  return (at >= 0) & (at < number(at, extent));
}
/// x to a power, with eager's shortcuts for some constant exponents.
Value power(Value x, Operand exponent);

}  // namespace braze::capture::aten
