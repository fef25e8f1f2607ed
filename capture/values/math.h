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

/// The dtype that arithmetic on `dtype` is carried out in.
inline DType compute_dtype(DType dtype) { return is_half(dtype) ? DType::F32 : dtype; }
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

Value operator+(Operand a, Operand b);
Value operator-(Operand a, Operand b);
Value operator*(Operand a, Operand b);
Value operator/(Operand a, Operand b);
Value operator<(Operand a, Operand b);
Value operator<=(Operand a, Operand b);
Value operator>(Operand a, Operand b);
Value operator>=(Operand a, Operand b);
Value operator&(Operand a, Operand b);
Value operator|(Operand a, Operand b);
Value operator-(Value x);
Value operator!(Value x);
Value eq(Operand a, Operand b);
Value ne(Operand a, Operand b);
Value where(Value condition, Operand a, Operand b);
Value maximum(Operand a, Operand b);
Value minimum(Operand a, Operand b);
/// These keep a NaN or a signed zero of `x`, and ignore a NaN bound.
Value at_least(Value x, Operand low);
Value at_most(Value x, Operand high);
Value clamp(Value x, Operand low, Operand high);

Value abs(Value x);
Value floor(Value x);
Value sqrt(Value x);
Value rsqrt(Value x);
Value exp(Value x);
Value log(Value x);
Value log1p(Value x);
Value tanh(Value x);
Value sigmoid(Value x);
Value square(Value x);
Value sign(Value x);
Value is_nan(Value x);
Value is_inf(Value x);
/// x to a power, with eager's shortcuts for some constant exponents.
Value power(Value x, Operand exponent);

}  // namespace braze::capture::aten
