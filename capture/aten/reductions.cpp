#include <cmath>

#include "capture/aten/layers.h"
#include "capture/aten/lowering.h"

namespace braze::capture::aten {
namespace {

/// A size that depends on data can be 0 without tracing having noticed.
void require_elements(Call& c, Op op, const Axes& axes, ErrorKind kind) {
  if (op != Op::Maximum && op != Op::Minimum) return;
  c.require(c.builder().index(count(c.tensor(0), axes)) > 0, kind,
            "an empty tensor has no maximum or minimum");
}

template <Op op>
Value whole(Call& c) {
  require_elements(c, op, all_axes(c[0]), ErrorKind::Runtime);
  return reduce(op, c[0], all_axes(c[0]));
}

template <Op op>
Value along(Call& c) {
  require_elements(c, op, c.reduced_axes(1),
                   c.exprs(1).empty() ? ErrorKind::Runtime : ErrorKind::Index);
  return reduce(op, c[0], c.reduced_axes(1));
}

/// Here an empty list of axes means none.
template <Op op>
Value logical(Call& c) {
  const bool none = c.has(1) && c.exprs(1).empty();
  return reduce(op, c.as(0, DType::Bool), none ? Axes{} : c.reduced_axes(1));
}

template <Op op>
Values best_and_position(Call& c) {
  require_elements(c, op, c.reduced_axes(1), ErrorKind::Index);
  const Value best = reduce(op, c.wide(0), c.reduced_axes(1));
  return {best, position_of(c.wide(0), best, c.reduced_axes(1))};
}

template <Op op>
Value best_position(Call& c) {
  refuse_if(c.tensor(0).dtype() == DType::Bool, "it does not take bool");
  return best_and_position<op>(c)[1];
}

template <bool takes_root>
Values spread_and_mean(Call& c) {
  refuse_if(!is_float(c.tensor(0).dtype()), "it takes only floats");
  const Axes axes = c.reduced_axes(1);
  const auto [centre, squares] = moments(c[0], axes);
  const Value correction = c.has(2) ? c.as(2, DType::F64) : constant(centre, 1.0);
  const Value variance = squares / at_least(number(centre, count(c[0], axes)) - correction, 0);
  // An infinity turns eager's running mean into NaN.
  const bool single = count(c[0], axes) == 1;
  return {takes_root ? sqrt(variance) : variance,
          single ? centre : where(is_nan(squares), kNan, centre)};
}

Value vector_norm(Call& c) {
  const Value x = abs(c[0]);
  const double order = c.has(1) ? c.real(1) : 2;
  const Axes axes = c.reduced_axes(2);
  if (order == 0) return sum(cast(ne(x, 0), x.dtype()), axes);
  if (count(x, axes) == 1) return x;
  refuse_if(count(x, axes) == 0 && (order < 0 || std::isinf(order)), "it has no identity");
  if (std::isinf(order)) return reduce(order > 0 ? Op::Maximum : Op::Minimum, x, axes);
  return power(sum(power(x, order), axes), 1 / order);
}

/// Eager accumulates float32 in float64.
template <Op op>
Value cumulative(Call& c) {
  const Value x = at_least_1d(c[0]);
  return c.builder().scan(op, c.dtype() == DType::F32 ? cast(x, DType::F64) : x, c.axis(1));
}

/// Of equal elements the last one counts.
template <Op op>
Values running_best(Call& c) {
  const Value x = at_least_1d(c[0]);
  const int axis = c.axis(1);
  const Value best = c.builder().scan(op, x, axis);
  const Value candidates = where(eq(x, best) | is_nan(x), positions(x, axis), 0);
  return {best, c.builder().scan(Op::Maximum, candidates, axis)};
}

Value nan_sum(Call& c) {
  const Value x = c.wide(0);
  return sum(c.rounded(where(is_nan(x), 0, x)), c.reduced_axes(1));
}

Value trace(Call& c) {
  const Expr length = min(c[0].size(0), c[0].size(1));
  return total(reindex(c[0], {length}, {Shape(2, Expr::axis(0, length))}));
}

/// The last bin includes its upper edge. What lies outside the bins, or is NaN, is not counted.
Value histogram(Call& c) {
  refuse_if(c.on_gpu() || !is_float(c.dtype()) || is_half(c.dtype()),
            "it takes float32 or float64 on the CPU");
  refuse_if(!(c.real(2) < c.real(3)) || !std::isfinite(c.real(3) - c.real(2)),
            "its range is not given");
  const Value x = flatten(c[0]), low = c[2], high = c[3];
  const Value position = (x - low) * number(x, c.shape()[0]) / (high - low);
  const Value counted = cast((x >= low) & (x <= high), DType::I64);
  // A scatter clamps its positions.
  return scatter(constant(counted, 0.0, c.shape()), 0, cast(position, DType::I64), counted,
                 Op::Add);
}

}  // namespace

Lowerings reduction_ops() {
  return {
      {"histc", histogram},
      {"sum", whole<Op::Add>},
      {"sum.dim_IntList", along<Op::Add>},
      {"nansum", nan_sum},
      {"prod", whole<Op::Mul>},
      {"prod.dim_int", along<Op::Mul>},
      {"mean", [](Call& c) { return mean(c.unrounded(0), all_axes(c[0])); }},
      {"mean.dim", [](Call& c) { return mean(c.unrounded(0), c.reduced_axes(1)); }},
      {"max", whole<Op::Maximum>},
      {"min", whole<Op::Minimum>},
      {"amax", along<Op::Maximum>},
      {"amin", along<Op::Minimum>},
      {"aminmax", [](Call& c) { return Values{along<Op::Minimum>(c), along<Op::Maximum>(c)}; }},
      {"max.dim", best_and_position<Op::Maximum>},
      {"min.dim", best_and_position<Op::Minimum>},
      {"argmax", best_position<Op::Maximum>},
      {"argmin", best_position<Op::Minimum>},
      {"any any.dim any.dims _is_any_true", logical<Op::Maximum>},
      {"all all.dim all.dims _is_all_true", logical<Op::Minimum>},
      {"count_nonzero count_nonzero.dim_IntList",
       [](Call& c) { return sum(cast(c.as(0, DType::Bool), DType::I64), c.reduced_axes(1)); }},
      {"var.correction var_mean.correction", spread_and_mean<false>},
      {"std.correction std_mean.correction", spread_and_mean<true>},
      {"logsumexp", [](Call& c) { return log_sum_exp(c[0], c.reduced_axes(1)); }},
      {"linalg_vector_norm", vector_norm},
      {"trace", trace},

      {"cumsum", cumulative<Op::Add>},
      {"cumprod", cumulative<Op::Mul>},
      {"logcumsumexp", cumulative<Op::LogAddExp>},
      {"cummax", running_best<Op::Maximum>},
      {"cummin", running_best<Op::Minimum>},
  };
}

}  // namespace braze::capture::aten
