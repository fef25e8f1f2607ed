#include "capture/values/math.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace braze::capture::aten {
namespace {

Value first_value(std::initializer_list<Operand> operands) {
  const auto* found = std::ranges::find_if(operands, &Operand::value);
  ensure(found != operands.end(), "an op on numbers alone has no dtype");
  return *found->value();
}

bool has_logical_meaning(Op op) {
  return op == Op::Add || op == Op::Mul || op == Op::Maximum || op == Op::Minimum;
}

}  // namespace

Value Operand::beside(Value other) const {
  return value() != nullptr ? *value() : constant(other, std::get<Scalar>(held_));
}

Value cast(Value x, DType dtype) { return x.dtype() == dtype ? x : x.builder->cast(x, dtype); }
Value widen(Value x) { return cast(x, compute_dtype(x.dtype())); }

Value constant(Value like, Scalar number, Shape shape) {
  return like.builder->literal(convert(number, like.dtype()), like.dtype(), std::move(shape));
}

Value number(Value like, const Expr& size) {
  if (const auto known = size.as_constant()) return constant(like, *known);
  return cast(like.builder->index(size), like.dtype());
}

std::optional<Scalar> literal_of(Value x) {
  const auto* literal = x.node().as<node::Literal>();
  return literal != nullptr ? std::optional(literal->value) : std::nullopt;
}

bool is_literal(Value x, double number) {
  const auto known = literal_of(x);
  return known && to_double(*known) == number;
}

Value apply(Op op, std::initializer_list<Operand> operands) {
  const Value like = first_value(operands);
  const DType dtype = like.dtype();
  if (!accepts(op, dtype) && !(dtype == DType::Bool && has_logical_meaning(op))) {
    fail(ErrorKind::Unsupported, "{} does not take {}", op_info(op).name, dtype_name(dtype));
  }
  std::vector<Value> values;
  for (const Operand& operand : operands) values.push_back(operand.beside(like));
  return like.builder->pointwise(op, std::move(values));
}

Value operator+(Operand a, Operand b) { return apply(Op::Add, {a, b}); }
Value operator-(Operand a, Operand b) { return apply(Op::Sub, {a, b}); }
Value operator*(Operand a, Operand b) { return apply(Op::Mul, {a, b}); }
Value operator/(Operand a, Operand b) { return apply(Op::Div, {a, b}); }
Value operator<(Operand a, Operand b) { return apply(Op::Lt, {a, b}); }
Value operator<=(Operand a, Operand b) { return apply(Op::Le, {a, b}); }
Value operator>(Operand a, Operand b) { return b < a; }
Value operator>=(Operand a, Operand b) { return b <= a; }
Value operator&(Operand a, Operand b) { return apply(Op::And, {a, b}); }
Value operator|(Operand a, Operand b) { return apply(Op::Or, {a, b}); }
Value operator-(Value x) { return apply(Op::Neg, {x}); }
Value operator!(Value x) { return apply(Op::Xor, {cast(x, DType::Bool), 1}); }
Value eq(Operand a, Operand b) { return apply(Op::Eq, {a, b}); }
Value ne(Operand a, Operand b) { return apply(Op::Ne, {a, b}); }

Value where(Value condition, Operand a, Operand b) {
  const Value like = first_value({a, b});
  return like.builder->pointwise(Op::Where, {condition, a.beside(like), b.beside(like)});
}

Value maximum(Operand a, Operand b) { return apply(Op::Maximum, {a, b}); }
Value minimum(Operand a, Operand b) { return apply(Op::Minimum, {a, b}); }
Value at_least(Value x, Operand low) { return where(x < low, low, x); }
Value at_most(Value x, Operand high) { return where(x > high, high, x); }
Value clamp(Value x, Operand low, Operand high) { return at_most(at_least(x, low), high); }

Value abs(Value x) { return apply(Op::Abs, {x}); }
Value floor(Value x) { return apply(Op::Floor, {x}); }
Value sqrt(Value x) { return apply(Op::Sqrt, {x}); }
Value rsqrt(Value x) { return 1 / sqrt(x); }
Value exp(Value x) { return apply(Op::Exp, {x}); }
Value log(Value x) { return apply(Op::Log, {x}); }
Value log1p(Value x) { return apply(Op::Log1p, {x}); }
Value tanh(Value x) { return apply(Op::Tanh, {x}); }
Value sigmoid(Value x) { return apply(Op::Sigmoid, {x}); }
Value square(Value x) { return x * x; }
Value is_nan(Value x) { return ne(x, x); }

Value sign(Value x) {
  if (x.dtype() == DType::Bool) return x;
  return cast(x > 0, x.dtype()) - cast(x < 0, x.dtype());
}

Value is_inf(Value x) { return is_float(x.dtype()) ? eq(abs(x), kInfinity) : is_nan(x); }

Value power(Value x, Operand exponent) {
  const Value y = exponent.beside(x);
  if (is_literal(y, 0)) return constant(x, std::int64_t{1}, x.shape());
  if (is_literal(y, 1)) return x;
  if (is_literal(y, 2)) return x * x;
  if (is_literal(y, 3)) return x * x * x;
  if (is_float(x.dtype())) {
    if (is_literal(y, 0.5)) return sqrt(x);
    if (is_literal(y, -0.5)) return rsqrt(x);
    if (is_literal(y, -1)) return 1 / x;
    if (is_literal(y, -2)) return 1 / (x * x);
  }
  return apply(Op::Pow, {x, y});
}

}  // namespace braze::capture::aten
