#include <cmath>
#include <numbers>

#include "capture/aten/lowering.h"

namespace braze::capture::aten {
namespace {

template <Op op>
Value unary(Call& c) {
  return apply(op, {c[0]});
}

template <Op op>
Value binary(Call& c) {
  return apply(op, {c[0], c[1]});
}

template <Op op>
Value rounding(Call& c) {
  return is_integer(c.dtype()) ? c[0] : unary<op>(c);
}

template <Value (*compare)(Operand, Operand)>
Value comparison(Call& c) {
  const DType common = c.common_dtype({0, 1});
  return compare(widen(c.as(0, common)), widen(c.as(1, common)));
}

Value add_scaled(Value a, Value b, Value alpha) {
  if (is_literal(alpha, 1)) return a + b;
  if (is_literal(alpha, -1)) return a - b;
  return is_float(a.dtype()) ? apply(Op::Fma, {b, alpha, a}) : a + b * alpha;
}

Value alpha_of(Call& c) {
  refuse_if(!is_float(c.dtype()) && is_float(c.common_dtype({2})), "alpha is not integral");
  return widen(c.fitting(2));
}

bool second_is_scalar(Call& c) { return !c.is_tensor(1) || count(c.tensor(1)) == 1; }

/// Products and quotients of halves do not round a scalar second operand.
Value factor(Call& c) { return second_is_scalar(c) ? c.unrounded(1) : c[1]; }

/// On a GPU, a number that is added to halves is not rounded either.
Value term(Call& c) { return c.on_gpu() && !c.is_tensor(1) ? c.unrounded(1) : c[1]; }

Value divide(Call& c, Op op, Value divisor) {
  if (is_integer(divisor.dtype()))
    c.require(ne(divisor, 0), ErrorKind::Runtime, "ZeroDivisionError");
  return apply(op, {c[0], divisor});
}

Value divide_with_mode(Call& c) {
  if (!c.has(2)) return c[0] / factor(c);
  if (c.text(2) == "floor") return divide(c, Op::FloorDivide, factor(c));
  refuse_if(c.text(2) != "trunc", "the rounding mode is unknown");
  if (!is_float(c.dtype())) return divide(c, Op::TruncDivide, c[1]);
  const Value quotient = c[0] / factor(c);
  return apply(Op::Trunc, {second_is_scalar(c) ? quotient : c.rounded(quotient)});
}

Value power_of_scalar(Call& c) {
  if (is_integer(c.dtype())) {
    c.require(c.as(1, DType::I64) >= 0, ErrorKind::Runtime,
              "Integers to negative integer powers are not allowed.");
  }
  if (c.dtype() == DType::BF16) {
    // Eager rounds the square.
    if (is_literal(c[1], 3)) return c.rounded(square(c[0])) * c[0];
    if (is_literal(c[1], -2)) return 1 / c.rounded(square(c[0]));
  }
  return power(c[0], widen(c.fitting(1)));
}

/// Applies the bound that argument `i` holds, if any. A NaN bound gives NaN.
Value bounded(Call& c, Value x, int i, Op op) {
  if (!c.has(i)) return x;
  if (c.release().saturates_bounds && !is_float(x.dtype()) && c.is_int(i) &&
      byte_size(x.dtype()) < 8) {
    const double least = to_double(lowest(x.dtype()));
    const double most = to_double(highest(x.dtype()));
    if (!c.is_constant(i))
      return cast(apply(op, {cast(x, DType::I64), c.as(i, DType::I64)}), x.dtype());
    if (op == Op::Maximum ? c.real(i) < least : c.real(i) > most) return x;
    refuse_if(c.real(i) < least, "a number overflows the dtype");
  }
  if (!c.is_constant(i) || std::isnan(c.real(i))) return apply(op, {x, c[i]});
  const Value bound = widen(c.fitting(i));
  return op == Op::Maximum ? at_least(x, bound) : at_most(x, bound);
}

template <Op op>
Value ignoring_nan(Call& c) {
  return where(is_nan(c[0]), c[1], where(is_nan(c[1]), c[0], binary<op>(c)));
}

Value lerp(Call& c) {
  const Value weight = c.is_tensor(2) ? c[2] : c.unrounded(2);
  const Value near_start = abs(weight) < 0.5;
  return apply(Op::Fma,
               {where(near_start, weight, weight - 1), c[1] - c[0], where(near_start, c[0], c[1])});
}

Value nan_to_num(Call& c) {
  const Value x = c[0];
  if (!is_float(x.dtype())) return x;
  const double largest = c.dtype() == DType::F16    ? 0x1.ffcp15
                         : c.dtype() == DType::BF16 ? 0x1.fep127
                         : c.dtype() == DType::F32  ? std::numeric_limits<float>::max()
                                                    : std::numeric_limits<double>::max();
  const auto chosen = [&](int i, double usual) { return c.has(i) ? c[i] : constant(x, usual); };
  return where(is_nan(x), chosen(1, 0),
               where(eq(x, kInfinity), chosen(2, largest),
                     where(eq(x, -kInfinity), chosen(3, -largest), x)));
}

Value round_decimals(Call& c) {
  const Value scale = c.rounded(constant(c[0], std::pow(10.0, std::abs(c.real(1)))));
  if (c.real(1) < 0) return apply(Op::Round, {c[0] / scale}) * scale;
  return apply(Op::Round, {c[0] * scale}) / scale;
}

Value logit(Call& c) {
  Value x = c[0];
  if (c.has(1)) x = where(c[1] < 0, x, where(x < c[1], c[1], at_most(x, c.rounded(1 - c[1]))));
  return log(x / (1 - x));
}

template <Op logarithm>
Value x_times_log(Call& c) {
  return where(eq(c[0], 0) & !is_nan(c[1]), 0, c[0] * apply(logarithm, {c[1]}));
}

Value log_add_exp2(Call& c) {
  const Value gap = apply(Op::Exp2, {-abs(c[0] - c[1])});
  return where(is_inf(c[0]) & eq(c[0], c[1]), c[0],
               maximum(c[0], c[1]) + log1p(gap) * std::numbers::log2e);
}

Value sign_bit(Call& c) {
  const Value x = c.wide(0);
  return (is_float(x.dtype()) ? apply(Op::CopySign, {1, x}) : x) < 0;
}

Value next_after(Call& c) {
  refuse_if(is_half(c.dtype()), "it steps through 16-bit floats");
  return binary<Op::NextAfter>(c);
}

Value truth(Call& c, int i) { return c.as(i, DType::Bool); }

Values assert_true(Call& c) {
  c.require(truth(c, 0), ErrorKind::Runtime, c.has(1) ? c.text(1) : "Assertion failed");
  return {};
}

}  // namespace

Lowerings pointwise_ops() {
  using std::numbers::pi;
  return {
      {"add.Tensor add.Scalar", [](Call& c) { return add_scaled(c[0], term(c), alpha_of(c)); }},
      {"sub.Tensor sub.Scalar", [](Call& c) { return add_scaled(c[0], term(c), -alpha_of(c)); }},
      {"rsub.Tensor rsub.Scalar", [](Call& c) { return add_scaled(term(c), c[0], -alpha_of(c)); }},
      {"mul.Tensor mul.Scalar", [](Call& c) { return c[0] * factor(c); }},
      {"div.Tensor div.Scalar true_divide.Tensor", [](Call& c) { return c[0] / factor(c); }},
      {"div.Tensor_mode div.Scalar_mode", divide_with_mode},
      {"floor_divide floor_divide.Scalar",
       [](Call& c) { return divide(c, Op::FloorDivide, factor(c)); }},
      {"remainder.Tensor remainder.Scalar remainder.Scalar_Tensor",
       [](Call& c) { return divide(c, Op::Remainder, c[1]); }},
      {"fmod.Tensor fmod.Scalar", [](Call& c) { return divide(c, Op::Fmod, c[1]); }},
      {"pow.Tensor_Scalar", power_of_scalar},
      {"pow.Tensor_Tensor pow.Scalar", binary<Op::Pow>},
      {"addcmul", [](Call& c) { return c[0] + c[1] * c.unrounded(3) * c[2]; }},
      {"addcdiv", [](Call& c) { return c[0] + c[1] * c.unrounded(3) / c[2]; }},
      {"lerp.Scalar lerp.Tensor", lerp},
      {"neg", unary<Op::Neg>},
      {"abs", unary<Op::Abs>},
      {"sign sgn", [](Call& c) { return sign(c[0]); }},
      {"reciprocal", [](Call& c) { return 1 / c[0]; }},
      {"rsqrt", [](Call& c) { return rsqrt(c[0]); }},

      {"maximum", binary<Op::Maximum>},
      {"minimum", binary<Op::Minimum>},
      {"fmax", ignoring_nan<Op::Maximum>},
      {"fmin", ignoring_nan<Op::Minimum>},
      {"clamp clamp.Tensor",
       [](Call& c) { return bounded(c, bounded(c, c[0], 1, Op::Maximum), 2, Op::Minimum); }},
      {"clamp_min clamp_min.Tensor", [](Call& c) { return bounded(c, c[0], 1, Op::Maximum); }},
      {"clamp_max clamp_max.Tensor", [](Call& c) { return bounded(c, c[0], 1, Op::Minimum); }},
      {"where.self", [](Call& c) { return where(truth(c, 0), c[1], c[2]); }},
      {"masked_fill.Scalar masked_fill.Tensor",
       [](Call& c) { return where(truth(c, 1), widen(c.fitting(2)), c[0]); }},
      {"heaviside", [](Call& c) { return where(eq(c[0], 0), c[1], cast(c[0] > 0, c[0].dtype())); }},
      {"nan_to_num", nan_to_num},

      {"eq.Tensor eq.Scalar", comparison<eq>},
      {"ne.Tensor ne.Scalar", comparison<ne>},
      {"lt.Tensor lt.Scalar", comparison<(operator<)>},
      {"le.Tensor le.Scalar", comparison<(operator<=)>},
      {"gt.Tensor gt.Scalar", comparison<(operator>)>},
      {"ge.Tensor ge.Scalar", comparison<(operator>=)>},
      {"isnan", [](Call& c) { return is_nan(c.wide(0)); }},
      {"isinf", [](Call& c) { return is_inf(c.wide(0)); }},
      {"isposinf", [](Call& c) { return is_inf(c.wide(0)) & (c.wide(0) > 0); }},
      {"isneginf", [](Call& c) { return is_inf(c.wide(0)) & (c.wide(0) < 0); }},
      {"signbit", sign_bit},

      {"logical_not", [](Call& c) { return !truth(c, 0); }},
      {"logical_and", [](Call& c) { return truth(c, 0) & truth(c, 1); }},
      {"logical_or", [](Call& c) { return truth(c, 0) | truth(c, 1); }},
      {"logical_xor", [](Call& c) { return ne(truth(c, 0), truth(c, 1)); }},
      {"bitwise_not", [](Call& c) { return apply(Op::Xor, {c[0], -1}); }},
      {"bitwise_and.Tensor bitwise_and.Scalar bitwise_and.Scalar_Tensor", binary<Op::And>},
      {"bitwise_or.Tensor bitwise_or.Scalar bitwise_or.Scalar_Tensor", binary<Op::Or>},
      {"bitwise_xor.Tensor bitwise_xor.Scalar bitwise_xor.Scalar_Tensor", binary<Op::Xor>},
      {"bitwise_left_shift.Tensor bitwise_left_shift.Tensor_Scalar "
       "bitwise_left_shift.Scalar_Tensor __lshift__.Tensor __lshift__.Scalar",
       binary<Op::ShiftLeft>},
      {"bitwise_right_shift.Tensor bitwise_right_shift.Tensor_Scalar "
       "bitwise_right_shift.Scalar_Tensor __rshift__.Tensor __rshift__.Scalar",
       binary<Op::ShiftRight>},

      {"floor", rounding<Op::Floor>},
      {"ceil", rounding<Op::Ceil>},
      {"trunc", rounding<Op::Trunc>},
      {"round", rounding<Op::Round>},
      {"round.decimals", round_decimals},
      {"frac", [](Call& c) { return c[0] - unary<Op::Trunc>(c); }},
      {"copysign.Tensor copysign.Scalar", binary<Op::CopySign>},
      {"nextafter", next_after},

      {"sqrt", unary<Op::Sqrt>},
      {"hypot", binary<Op::Hypot>},
      {"exp", unary<Op::Exp>},
      {"exp2", unary<Op::Exp2>},
      {"expm1", unary<Op::Expm1>},
      {"log", unary<Op::Log>},
      {"log2", unary<Op::Log2>},
      {"log10", unary<Op::Log10>},
      {"log1p", unary<Op::Log1p>},
      {"logaddexp", binary<Op::LogAddExp>},
      {"logaddexp2", log_add_exp2},
      {"logit", logit},
      {"xlogy.Tensor xlogy.Scalar_Self xlogy.Scalar_Other", x_times_log<Op::Log>},
      {"special_xlog1py special_xlog1py.self_scalar special_xlog1py.other_scalar",
       x_times_log<Op::Log1p>},
      {"sigmoid", unary<Op::Sigmoid>},
      {"erf", unary<Op::Erf>},
      {"erfc", unary<Op::Erfc>},
      {"lgamma", unary<Op::Lgamma>},
      {"sin", unary<Op::Sin>},
      {"cos", unary<Op::Cos>},
      {"tan", unary<Op::Tan>},
      {"asin", unary<Op::Asin>},
      {"acos", unary<Op::Acos>},
      {"atan", unary<Op::Atan>},
      {"atan2", binary<Op::Atan2>},
      {"sinh", unary<Op::Sinh>},
      {"cosh", unary<Op::Cosh>},
      {"tanh", unary<Op::Tanh>},
      {"asinh", unary<Op::Asinh>},
      {"acosh", unary<Op::Acosh>},
      {"atanh", unary<Op::Atanh>},
      {"sinc",
       [](Call& c) { return where(eq(c[0], 0), 1, apply(Op::Sin, {c[0] * pi}) / (c[0] * pi)); }},
      {"angle",
       [](Call& c) {
         const Value is_negative = c.release().angle_reads_sign_bit ? sign_bit(c) : c[0] < 0;
         return where(is_nan(c[0]), c[0], where(is_negative, constant(c[0], pi), 0));
       }},
      {"deg2rad", [](Call& c) { return c[0] * (pi / 180); }},
      {"rad2deg", [](Call& c) { return c[0] * (180 / pi); }},

      {"_assert_async _assert_async.msg", assert_true},
      // Tracing has already checked it.
      {"_assert_tensor_metadata", [](Call&) { return Values{}; }},
  };
}

}  // namespace braze::capture::aten
