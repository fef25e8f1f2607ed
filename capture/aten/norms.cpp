#include "capture/aten/layers.h"
#include "capture/aten/lowering.h"

namespace braze::capture::aten {
namespace {

/// Argument `i`, if there is one, lined up with the channel axis of `x`.
std::optional<Value> per_channel(Call& c, int i, Value x) {
  if (!c.has(i)) return std::nullopt;
  return placed_at(c.as(i, x.dtype()), 1, x.rank());
}

Axes last_axes(Value x, std::size_t number) {
  return axis_range(x.rank() - static_cast<int>(number), x.rank());
}

Axes axes_before(Value x, const Axes& last) {
  return axis_range(0, x.rank() - static_cast<int>(last.size()));
}

/// The gradient of normalize(), from that of its result `unit`.
Value normalize_backward(Value gradient, Value unit, Value inverse_deviation, const Axes& axes) {
  return (gradient - mean(gradient, axes) - unit * mean(gradient * unit, axes)) * inverse_deviation;
}

Values layer_norm(Call& c) {
  const Normalized x = normalize(c[0], last_axes(c[0], c.exprs(1).size()), c.unrounded(4));
  return {affine(x.value, c.optional_wide(2), c.optional_wide(3)), x.mean, x.inverse_deviation};
}

Values layer_norm_backward(Call& c) {
  const Value gradient = c.wide(0);
  const Axes inner = last_axes(gradient, c.exprs(2).size());
  const Axes outer = axes_before(gradient, inner);
  const Value inverse_deviation = c.as(4, gradient.dtype());
  const Value unit = (c.wide(1) - c.as(3, gradient.dtype())) * inverse_deviation;
  const Value weighted = affine(gradient, c.optional_wide(5), std::nullopt);
  return {normalize_backward(weighted, unit, inverse_deviation, inner), sum(gradient * unit, outer),
          sum(gradient, outer)};
}

Values rms_norm(Call& c) {
  const Value x = c[0];
  const double usual = x.dtype() == DType::F64 ? std::numeric_limits<double>::epsilon()
                                               : std::numeric_limits<float>::epsilon();
  const Value epsilon = c.has(3) ? c.unrounded(3) : constant(x, usual);
  const Value inverse_rms = rsqrt(mean(square(x), last_axes(x, c.exprs(1).size())) + epsilon);
  return {affine(x * inverse_rms, c.optional_wide(2), std::nullopt), inverse_rms};
}

Values rms_norm_backward(Call& c) {
  const Value gradient = c.wide(0);
  const Axes inner = last_axes(gradient, c.exprs(2).size());
  const Axes outer = axes_before(gradient, inner);
  const Value inverse_rms = placed_at(c.as(3, gradient.dtype()), 0, gradient.rank());
  const Value unit = c.wide(1) * inverse_rms;
  const Value weighted = affine(gradient, c.optional_wide(4), std::nullopt);
  return {(weighted - unit * mean(weighted * unit, inner)) * inverse_rms,
          sum(gradient * unit, outer)};
}

/// [batch, groups, channels of a group, pixels...]
Value grouped(Value x, const Expr& groups) {
  const Shape shape = x.shape();
  return reshape(x,
                 joined({shape[0], groups, floor_div(shape[1], groups)}, part(shape, 2, x.rank())));
}

Values group_norm(Call& c) {
  const Value groups = grouped(c[0], c.expr(6));
  const Normalized x = normalize(groups, axis_range(2, groups.rank()), c.unrounded(7));
  const Value unit = reshape(x.value, c.shape());
  return {affine(unit, per_channel(c, 1, unit), per_channel(c, 2, unit)), x.mean,
          x.inverse_deviation};
}

Values group_norm_backward(Call& c) {
  const Value gradient = c.wide(0);
  const Value x = grouped(c.wide(1), c.expr(8));
  const Value inverse_deviation = placed_at(c.as(3, x.dtype()), 0, x.rank());
  const Value unit = (x - placed_at(c.as(2, x.dtype()), 0, x.rank())) * inverse_deviation;
  const Value weighted =
      grouped(affine(gradient, per_channel(c, 4, gradient), std::nullopt), c.expr(8));
  const Value of_input =
      normalize_backward(weighted, unit, inverse_deviation, axis_range(2, x.rank()));
  const Axes others = axes_except(gradient, 1);
  return {reshape(of_input, gradient.shape()),
          sum(gradient * reshape(unit, gradient.shape()), others), sum(gradient, others)};
}

// All forms of batch norm start with the input, the weight and the bias. Those that have running
// statistics take them next.

Values batch_norm_inference(Call& c, int epsilon) {
  const Value x = c[0];
  refuse_if(!c.has(3) || !c.has(4), "the running statistics are missing");
  const Value centre = c.unrounded(3);
  const Value inverse_deviation = rsqrt(c.unrounded(4) + c.unrounded(epsilon));
  const Value scale = affine(inverse_deviation, c.optional_wide(1), std::nullopt);
  const Value shift = c.has(2) ? c.unrounded(2) - centre * scale : -(centre * scale);
  return {apply(Op::Fma, {x, placed_at(scale, 1, x.rank()), placed_at(shift, 1, x.rank())}), centre,
          inverse_deviation};
}

struct BatchNorm {
  Values results;
  Moments moments;
};

BatchNorm batch_norm_training(Call& c, int epsilon) {
  const Value x = c[0];
  refuse_if(is_empty(x.shape()), "the batch is empty");
  const Axes others = axes_except(x, 1);
  const Moments batch = moments(x, others);
  const Value variance = batch.squared_deviations / number(batch.mean, count(x, others));
  const Value centre = cast(batch.mean, x.dtype());
  const Value inverse_deviation = cast(rsqrt(variance + c.as(epsilon, DType::F64)), x.dtype());
  const Value scale = affine(inverse_deviation, per_channel(c, 1, x), std::nullopt);
  return {{affine(x - centre, scale, per_channel(c, 2, x)), centre, inverse_deviation}, batch};
}

/// Appends the new running mean and variance.
Values with_running_statistics(Call& c, BatchNorm norm, int momentum) {
  const Value rate = c.as(momentum, DType::F64);
  const Value freedom = number(rate, count(c[0], axes_except(c[0], 1)) - 1);
  const auto blend = [&](Value now, int i) {
    return rate * flatten(now) + (1 - rate) * c.as(i, DType::F64);
  };
  norm.results.resize(c.result_count() - 2);
  norm.results.push_back(blend(norm.moments.mean, 3));
  norm.results.push_back(blend(norm.moments.squared_deviations / freedom, 4));
  return norm.results;
}

Values batch_norm_functional(Call& c) {
  if (c.flag(5)) return with_running_statistics(c, batch_norm_training(c, 7), 6);
  Values results = batch_norm_inference(c, 7);
  results.insert(results.end(), {c.tensor(3), c.tensor(4)});
  return results;
}

Values native_batch_norm(Call& c) {
  if (!c.flag(5)) return batch_norm_inference(c, 7);
  refuse_if(c.has(3) || c.has(4), "it changes its running statistics in place");
  return batch_norm_training(c, 7).results;
}

Values batch_norm_without_statistics(Call& c) {
  refuse_if(!c.flag(3), "the running statistics are missing");
  return batch_norm_training(c, 5).results;
}

Values batch_norm_backward(Call& c) {
  const Value gradient = c.wide(0);
  const Value x = c.wide(1);
  const bool training = c.flag(7);
  const auto statistic = [&](int i) { return placed_at(c.as(i, x.dtype()), 1, x.rank()); };
  const Value inverse_deviation =
      training ? statistic(6) : rsqrt(statistic(4) + c.as(8, x.dtype()));
  const Value unit = (x - statistic(training ? 5 : 3)) * inverse_deviation;
  const Value scale = affine(inverse_deviation, per_channel(c, 2, x), std::nullopt);
  const Axes others = axes_except(x, 1);
  return {training ? normalize_backward(gradient, unit, scale, others) : gradient * scale,
          sum(gradient * unit, others), sum(gradient, others)};
}

/// The gradients of the direction and of the length.
Values weight_norm_backward(Call& c) {
  const Value direction = c.wide(1);
  const Value along = sum(c.wide(0) * direction, axes_except(direction, c.axis(4)));
  const Value length = reshape(c.wide(2), along.shape());
  const Value norm = reshape(c.unrounded(3), along.shape());
  return {length / norm * (c.wide(0) - direction * (along / square(norm))), along / norm};
}

}  // namespace

Lowerings norm_ops() {
  return {
      {"_weight_norm_interface_backward", weight_norm_backward},
      {"native_layer_norm", layer_norm},
      {"native_layer_norm_backward", layer_norm_backward},
      {"_fused_rms_norm", rms_norm},
      {"_fused_rms_norm_backward", rms_norm_backward},
      {"native_group_norm", group_norm},
      {"native_group_norm_backward", group_norm_backward},
      {"native_batch_norm cudnn_batch_norm miopen_batch_norm", native_batch_norm},
      {"_native_batch_norm_legit_no_training _batch_norm_no_update",
       [](Call& c) { return batch_norm_inference(c, 6); }},
      {"_native_batch_norm_legit.no_stats", batch_norm_without_statistics},
      {"_native_batch_norm_legit_functional", batch_norm_functional},
      {"_batch_norm_with_update_functional",
       [](Call& c) { return with_running_statistics(c, batch_norm_training(c, 6), 5); }},
      {"native_batch_norm_backward batch_norm_backward", batch_norm_backward},
  };
}

}  // namespace braze::capture::aten
