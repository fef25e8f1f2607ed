#include <cmath>

#include "capture/onnx/formulas.h"
#include "graph/ir/pattern.h"

namespace braze::capture::onnx {
namespace {

template <Op op>
Value unary(Call& c) {
  return apply(op, {c[0]});
}

/// Of any number of inputs.
template <Op op>
Value combined(Call& c) {
  const Values all = c.broadcast_inputs();
  Value result = all[0];
  for (std::size_t k = 1; k < all.size(); ++k) result = apply(op, {result, all[k]});
  return result;
}

std::pair<Value, Value> both(Call& c) {
  demand(c.input_count() == 2, "it takes two inputs");
  const Values all = c.broadcast_inputs();
  return {all[0], all[1]};
}

template <Op op, bool swaps = false>
Value binary(Call& c) {
  const auto [a, b] = both(c);
  return swaps ? apply(op, {b, a}) : apply(op, {a, b});
}

pattern::Pattern close_to(double value) {
  return pattern::node_if([value](const Node& node) {
    return std::abs(constant_of(node).value_or(0) / value - 1) < 1e-7;
  });
}

/// GELU is spelt with 1 + erf(x / sqrt(2)), which has a cheaper form.
Value add(Call& c) {
  using namespace pattern;
  const auto [a, b] = both(c);
  const Value sum = a + b;
  NodeId x = kUnbound;
  const Pattern scaled = either({op(Op::Div, {bind(x), close_to(std::numbers::sqrt2)}),
                                 commuted(Op::Mul, bind(x), close_to(1 / std::numbers::sqrt2))});
  const bool is_gelu = sum.dtype() == DType::F32 &&
                       Matcher(c.builder.graph())
                           .match(sum.id, commuted(Op::Add, op(Op::Erf, {scaled}), literal(1)));
  return is_gelu ? 2 * apply(Op::NormalCdf, {Value{&c.builder, x}}) : sum;
}

/// A log-softmax is spelt with the logarithm of a sum of exponentials.
Value logarithm(Call& c) {
  const Value x = c[0];
  const Node source = behind_views(x).node();
  const auto* total = source.as<node::Reduce>();
  if (total == nullptr || total->op != Op::Add) return log(x);
  const Value terms{&c.builder, source.inputs[0]};
  const bool is_spelt = is_op(terms.node(), Op::Exp) && sum(terms, total->axes).id == x.id;
  return is_spelt ? log_of_sum(terms, total->axes) : log(x);
}

Value nonzero(Call& c, Value divisor) {
  demand(!is_float(divisor.dtype()), "it divides an integer by a float");
  const Elements* known = c.scope.known(divisor);
  const auto is_nonzero = [&](const Element& each) {
    return !c.sizes.are_equal(std::get<Fraction>(each).numerator, 0);
  };
  if (known == nullptr || !std::ranges::all_of(*known, is_nonzero))
    c.builder.require(ne(divisor, 0), ErrorKind::Runtime, "an integer is divided by zero");
  return divisor;
}

Value divide(Call& c) {
  const auto [a, b] = both(c);
  if (!is_float(a.dtype())) return apply(Op::TruncDivide, {a, nonzero(c, b)});
  // A norm that is spelt out divides each row by a root, which is inverted only once.
  const bool is_norm = is_op(c[1].node(), Op::Sqrt) && count(c[1]) != count(b);
  return is_norm ? a * c.expanded(1 / c[1], a.shape()) : a / b;
}

Value modulo(Call& c) {
  const auto [a, b] = both(c);
  if (c.flag("fmod")) return apply(Op::Fmod, {a, is_float(b.dtype()) ? b : nonzero(c, b)});
  if (!is_float(b.dtype())) return apply(Op::Remainder, {a, nonzero(c, b)});
  return apply(Op::CopySign, {apply(Op::Remainder, {a, b}), b});
}

Items raise(Call& c) {
  const auto [base, exponent] = both(c);
  const DType dtype =
      is_integer(base.dtype()) && is_float(exponent.dtype()) ? DType::F64 : base.dtype();
  return {{power(cast(base, dtype), cast(exponent, dtype)), c.dtype(0)}};
}

Value select_where(Call& c) {
  demand(c.input_count() == 3, "it takes three inputs");
  const Values all = c.broadcast_inputs();
  return where(all[0], all[1], all[2]);
}

Value clip(Call& c) {
  Value x = c[0];
  if (c.has("min")) x = at_least(x, c.real("min"));
  if (c.has("max")) x = at_most(x, c.real("max"));
  if (c.has(1)) x = at_least(x, c.scalar(1));
  return c.has(2) ? at_most(x, c.scalar(2)) : x;
}

Value is_infinite(Call& c) {
  const Value x = c[0];
  return (eq(x, kInfinity) & c.flag("detect_positive", true)) |
         (eq(x, -kInfinity) & c.flag("detect_negative", true));
}

Items convert_to(Call& c, DType dtype) {
  c.ignore({"saturate", "round_mode"});  // Both are for floats of 8 bits.
  const Item& x = c.item(0);
  if (x.dtype == dtype && is_half(dtype) && !x.is_sequence) return {x};
  return {cast(x.has_4_bits ? x.value : x.exact(), dtype)};
}

}  // namespace

Lowerings pointwise_ops() {
  return {
      {"Abs", unary<Op::Abs>},
      {"Neg", unary<Op::Neg>},
      {"Floor", unary<Op::Floor>},
      {"Ceil", unary<Op::Ceil>},
      {"Round", unary<Op::Round>},
      {"Sqrt", unary<Op::Sqrt>},
      {"Exp", unary<Op::Exp>},
      {"Expm1", unary<Op::Expm1>},
      {"Log", logarithm},
      {"Log1p", unary<Op::Log1p>},
      {"Erf", unary<Op::Erf>},
      {"Sin", unary<Op::Sin>},
      {"Cos", unary<Op::Cos>},
      {"Tan", unary<Op::Tan>},
      {"Asin", unary<Op::Asin>},
      {"Acos", unary<Op::Acos>},
      {"Atan", unary<Op::Atan>},
      {"Sinh", unary<Op::Sinh>},
      {"Cosh", unary<Op::Cosh>},
      {"Asinh", unary<Op::Asinh>},
      {"Acosh", unary<Op::Acosh>},
      {"Atanh", unary<Op::Atanh>},
      {"Reciprocal", +[](Call& c) { return 1 / c[0]; }},
      {"Sign", +[](Call& c) { return where(is_nan(c[0]), c[0], sign(c[0])); }},
      {"IsNaN", +[](Call& c) { return is_nan(c[0]); }},
      {"IsInf", is_infinite},
      {"Not", +[](Call& c) { return !c[0]; }},
      {"BitwiseNot", +[](Call& c) { return apply(Op::Xor, {c[0], -1}); }},

      {"Add", add},
      {"Sub", binary<Op::Sub>},
      {"Mul", binary<Op::Mul>},
      {"Div", divide},
      {"Mod", modulo},
      {"Pow", raise},
      {"And BitwiseAnd", binary<Op::And>},
      {"Or BitwiseOr", binary<Op::Or>},
      {"Xor BitwiseXor", binary<Op::Xor>},
      {"BitShift",
       +[](Call& c) {
         return c.choice("direction", {"LEFT", "RIGHT"}) == 0 ? binary<Op::ShiftLeft>(c)
                                                              : binary<Op::ShiftRight>(c);
       }},
      {"Equal", binary<Op::Eq>},
      {"Less", binary<Op::Lt>},
      {"LessOrEqual", binary<Op::Le>},
      {"Greater", binary<Op::Lt, true>},
      {"GreaterOrEqual", binary<Op::Le, true>},
      {"Max", combined<Op::Maximum>},
      {"Min", combined<Op::Minimum>},
      {"Sum .BiasAdd", combined<Op::Add>},
      {"Mean", +[](Call& c) { return combined<Op::Add>(c) / c.input_count(); }},
      {"Where", select_where},
      {"Clip", clip},

      {"Cast", +[](Call& c) { return convert_to(c, c.dtype("to")); }},
      {"CastLike", +[](Call& c) { return convert_to(c, c.item(1).exact().dtype()); }},
      {"BitCast",
       +[](Call& c) { return Items{c.builder.bitcast(c.item(0).exact(), c.dtype("to"))}; }},
  };
}

}  // namespace braze::capture::onnx
