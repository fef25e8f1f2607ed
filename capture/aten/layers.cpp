#include "capture/aten/layers.h"

namespace braze::capture::aten {
namespace {

Value softmax_below(Value x, Value peak, int axis) {
  const Value weights = apply(Op::ExpBelow, {x - peak});
  return weights * (1 / sum(weights, {axis}));
}

/// The first element along `axes`, or 0 where there is none.
Value first_along(Value x, const Axes& axes) {
  Shape shape = x.shape();
  IndexMap map;
  for (const int axis : axes) {
    if (!provably_le(1, shape[axis])) map.conditions.push_back(shape[axis] - 1);
    shape[axis] = 1;
  }
  map.indices = axes_of(shape);
  return reindex(x, shape, map);
}

}  // namespace

Value gelu_tanh(Value x) { return tanh(kGeluScale * (x + kGeluCubic * (x * x * x))); }

Value gelu(Value x, bool approximate) {
  return approximate ? 0.5 * x * (1 + gelu_tanh(x)) : x * apply(Op::NormalCdf, {x});
}

Value matmul_activation(Value x, bool use_gelu, bool on_gpu) {
  return use_gelu ? gelu(x, on_gpu) : at_least(x, 0);
}

Value log_sigmoid(Value x) { return at_most(x, 0) - log1p(exp(-abs(x))); }
Value softmax(Value x, int axis) { return softmax_below(x, reduce(Op::Maximum, x, {axis}), axis); }

Value safe_softmax(Value x, int axis) {
  const Value peak = reduce(Op::Maximum, x, {axis});
  return where(eq(peak, -kInfinity), 0, softmax_below(x, peak, axis));
}

Value log_sum_exp(Value x, const Axes& axes) {
  const Value peak = reduce(Op::Maximum, x, axes);
  const Value shift = where(is_inf(peak), 0, peak);
  return log(sum(exp(x - shift), axes)) + shift;
}

Value affine(Value x, std::optional<Value> weight, std::optional<Value> bias) {
  if (weight) x = x * cast(*weight, x.dtype());
  return bias ? x + cast(*bias, x.dtype()) : x;
}

Normalized normalize(Value x, const Axes& axes, Value epsilon) {
  const Value centre = mean(x, axes);
  const Value inverse_deviation = rsqrt(mean(square(x - centre), axes) + epsilon);
  return {(x - centre) * inverse_deviation, centre, inverse_deviation};
}

Moments moments(Value x, const Axes& axes) {
  if (x.dtype() == DType::F64) {
    const Value centre = mean(x, axes);
    return {centre, sum(square(x - centre), axes)};
  }
  // Measured from one of the elements, the two sums cannot cancel by more than float64 can spare.
  const Value first = cast(first_along(x, axes), DType::F64);
  const Value origin = where(is_inf(first), 0, first);
  const Value offsets = cast(x, DType::F64) - origin;
  const Value linear = sum(offsets, axes);
  const Value quadratic = sum(square(offsets), axes);
  const Value shift = linear / number(linear, count(x, axes));
  return {origin + shift, at_least(quadratic - linear * shift, 0)};
}

Value position_of(Value x, Value best, const Axes& axes) {
  const Shape shape = x.shape();
  Expr flat = 0;
  for (const int axis : axes) flat = flat * shape[axis] + Expr::axis(axis, shape[axis]);
  // Narrow positions fill twice as many vector lanes.
  const bool narrow = provably_le(count(x, axes), std::numeric_limits<std::int32_t>::max());
  const DType dtype = narrow ? DType::I32 : DType::I64;
  const Value position = cast(x.builder->index(flat, shape), dtype);
  const Value matches = is_float(x.dtype()) ? eq(x, best) | is_nan(x) : eq(x, best);
  return cast(reduce(Op::Minimum, where(matches, position, highest(dtype)), axes), DType::I64);
}

}  // namespace braze::capture::aten
