#include "capture/onnx/formulas.h"

namespace braze::capture::onnx {
namespace {

Value without_axes(Value x, Axes axes) {
  std::ranges::sort(axes, std::greater());
  for (const int axis : axes) x = select(x, axis, 0);
  return x;
}

/// `formula` keeps the axes. With `needs_floats`, integers are reduced in float64.
template <Value (*formula)(Value, const Axes&), bool needs_floats = false>
Value reduction(Call& c) {
  const Value x = c[0];
  Axes axes = checked_axes(c.list("axes", 1), x.rank());
  if (!c.flag("noop_with_empty_axes") && axes.empty()) axes = all_axes(x);
  std::ranges::sort(axes);
  const Value wide = needs_floats && !is_float(x.dtype()) ? cast(x, DType::F64) : x;
  const Value result = cast(formula(wide, axes), x.dtype());
  return c.flag("keepdims", true) ? result : without_axes(result, axes);
}

template <Op op>
Value by(Value x, const Axes& axes) {
  return reduce(op, x, axes);
}

/// ONNX leaves the mean of nothing open, and ONNX Runtime gives 0.
Value mean_or_zero(Value x, const Axes& axes) {
  return count(x, axes) == 0 ? sum(x, axes) : mean(x, axes);
}
Value l1(Value x, const Axes& axes) { return sum(abs(x), axes); }
Value sum_of_squares(Value x, const Axes& axes) { return sum(square(x), axes); }
Value l2(Value x, const Axes& axes) { return sqrt(sum_of_squares(x, axes)); }

template <Op op>
Value position_of_best(Call& c) {
  const int axis = checked_axis(c.integer("axis", 0), c[0].rank());
  demand(c[0].size(axis) != 0, "its axis is empty");
  const bool takes_last = c.flag("select_last_index");
  const Value x = takes_last ? flipped(c[0], axis) : c[0];
  Value best = position_of(x, reduce(op, x, {axis}), {axis});
  if (takes_last) best = number(best, x.size(axis) - 1) - best;
  return c.flag("keepdims", true) ? best : select(best, axis, 0);
}

template <Op op>
Value cumulative(Call& c) {
  const Value x = c[0];
  const int axis = checked_axis(c.sizes.fixed(c.expr(1)), x.rank());
  const bool reverses = c.flag("reverse");
  Value running = c.builder.scan(op, reverses ? flipped(x, axis) : x, axis);
  if (c.flag("exclusive")) {
    const Shape none(x.rank());
    running = padded(running, with_extent(none, axis, 1), with_extent(none, axis, -1),
                     identity(op, x.dtype()).value());
  }
  return reverses ? flipped(running, axis) : running;
}

}  // namespace

Value log_of_sum(Value terms, const Axes& axes) {
  const Value is_one = eq(terms, 1);
  const Value ones = sum(cast(is_one, terms.dtype()), axes),
              others = sum(where(is_one, 0, terms), axes);
  return where(ones > 0, log1p(ones - 1 + others), log(others));
}

Lowerings reduction_ops() {
  return {
      {"ReduceSum", reduction<by<Op::Add>>},
      {"ReduceProd", reduction<by<Op::Mul>>},
      {"ReduceMax", reduction<by<Op::Maximum>>},
      {"ReduceMin", reduction<by<Op::Minimum>>},
      {"ReduceMean", reduction<mean_or_zero, true>},
      {"ReduceL1", reduction<l1>},
      {"ReduceL2", reduction<l2, true>},
      {"ReduceSumSquare", reduction<sum_of_squares>},
      {"ReduceLogSum", reduction<log_of_sum, true>},
      {"ReduceLogSumExp", reduction<log_sum_exp, true>},
      {"ArgMax", position_of_best<Op::Maximum>},
      {"ArgMin", position_of_best<Op::Minimum>},
      {"CumSum", cumulative<Op::Add>},
      {"CumProd", cumulative<Op::Mul>},
      {"LogCumSumExp",
       +[](Call& c) {
         return c.builder.scan(Op::LogAddExp, c[0],
                               checked_axis(c.integer("axis", 0), c[0].rank()));
       }},
  };
}

}  // namespace braze::capture::onnx
