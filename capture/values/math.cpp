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

bool is_literal(Value x, double number) { return constant_of(x.node()) == number; }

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

Value where(Value condition, Operand a, Operand b) {
  const Value like = first_value({a, b});
  return like.builder->pointwise(Op::Where, {condition, a.beside(like), b.beside(like)});
}

Value sign(Value x) {
  if (x.dtype() == DType::Bool) return x;
  return cast(x > 0, x.dtype()) - cast(x < 0, x.dtype());
}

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
