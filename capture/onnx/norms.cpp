#include "capture/onnx/formulas.h"

namespace braze::capture::onnx {
namespace {

Value epsilon(Call& c, Value like) { return constant(like, c.real("epsilon", 1e-5F)); }

/// Input `i`, which has a number for each channel, on axis 1 of `x`.
Value per_channel(Call& c, int i, Value x) {
  const int axis = checked_axis(1, x.rank());
  return placed_at(cast(c.reshaped(c[i], {x.size(axis)}), x.dtype()), axis, x.rank());
}

/// With whichever of these two inputs there are.
Value scaled_and_shifted(Call& c, Value x, int weight, int bias) {
  const auto operand = [&](int i) {
    return c.has(i) ? std::optional(c.expanded(c[i], x.shape())) : std::nullopt;
  };
  return affine(x, operand(weight), bias >= 0 ? operand(bias) : std::nullopt);
}

Normalized normalize_axes(Value x, const Axes& axes, bool centres, Value epsilon) {
  if (centres) return normalize(x, axes, epsilon);
  const Value inverse = rsqrt(mean(square(x), axes) + epsilon);
  return {x * inverse, {}, inverse};
}

/// As ONNX Runtime's fused ops do it.
Value normalize_rows(Call& c, Value x, bool centres) {
  const Value epsilon = constant(x, c.real("epsilon", 1e-12F));
  return normalize_axes(x, {checked_axis(-1, x.rank())}, centres, epsilon).value;
}

Values batch_norm(Call& c) {
  refuse_if(!c.flag("spatial", true), "it is not spatial");
  const Value x = c[0].rank() == 1 ? unsqueeze(c[0], 1) : c[0];
  const double momentum = c.real("momentum", 0.9F);
  const Value running_mean = per_channel(c, 3, x), running_variance = per_channel(c, 4, x);
  const bool trains = c.flag("training_mode");
  const Value centre = trains ? mean(x, axes_except(x, 1)) : running_mean;
  const Value variance = trains ? mean(square(x - centre), axes_except(x, 1)) : running_variance;
  const Value scale = per_channel(c, 1, x) * rsqrt(variance + epsilon(c, x));
  const Value y = reshape((x - centre) * scale + per_channel(c, 2, x), c[0].shape());
  if (!trains) return {y};
  const auto blended = [&](Value old, Value now) {
    return flatten(old * momentum + now * (1 - momentum));
  };
  return {y, blended(running_mean, centre), blended(running_variance, variance)};
}

Value in_groups(Call& c, Value x, const Expr& groups) {
  const Expr channels = floor_div(x.size(checked_axis(1, x.rank())), groups);
  const Value grouped =
      c.reshaped(x, joined({x.size(0), groups, channels}, part(x.shape(), 2, x.rank())));
  return reshape(normalize(grouped, axis_range(2, grouped.rank()), epsilon(c, x)).value, x.shape());
}

Value instance_norm(Call& c) {
  const Value x = c[0], weight = per_channel(c, 1, x);
  return normalize(x, axis_range(2, x.rank()), epsilon(c, x)).value * weight + per_channel(c, 2, x);
}

Value group_norm(Call& c) {
  c.ignore({"stash_type"});
  refuse_if(c.node.opset < 21, "its form before opset 21 was withdrawn");
  return in_groups(c, c[0], c.positive("num_groups")) * per_channel(c, 1, c[0]) +
         per_channel(c, 2, c[0]);
}

Value runtime_group_norm(Call& c) {
  const bool is_channels_last = c.flag("channels_last", true);
  const Value x = is_channels_last ? moved(c.with_rank(0, 4), 3, 1) : c.with_rank(0, 4);
  Value y = in_groups(c, x, c.positive("groups")) * per_channel(c, 1, x) + per_channel(c, 2, x);
  if (c.flag("activation")) y = y * sigmoid(y);
  return is_channels_last ? moved(y, 1, 3) : y;
}

template <bool centres>
Items layer_norm(Call& c) {
  const Value x = c[0];
  const Axes axes = axis_range(checked_axis(c.integer("axis", -1), x.rank()), x.rank());
  const DType stash = c.dtype("stash_type", DType::F32);
  const auto [y, centre, inverse] = normalize_axes(x, axes, centres, epsilon(c, x));
  if (!centres) return {{scaled_and_shifted(c, y, 1, -1), c.dtype(1)}, {inverse, stash}};
  return {{scaled_and_shifted(c, y, 1, 2), c.dtype(0)}, {centre, stash}, {inverse, stash}};
}

template <bool centres>
Values skip_layer_norm(Call& c) {
  const int bias = centres ? 4 : 3;
  Value x = c[0] + c.expanded(c[1], c[0].shape());
  if (c.has(bias)) x = x + c.expanded(c[bias], x.shape());
  const Value y = normalize_rows(c, x, centres);
  return {scaled_and_shifted(c, y, 2, centres ? 3 : -1), {}, {}, x};
}

Values embed_layer_norm(Call& c) {
  c.ignore({"mask_index_type"});
  const Value ids = c.with_rank(0, 2);
  const auto rows = [&](int table, Value positions) {
    return look_up(c, c[table], c.expanded(positions, ids.shape()));
  };
  Value x = rows(2, ids) + rows(3, c.has(8) ? c[8] : iota(c.builder, ids.size(1)));
  if (c.has(1)) x = x + rows(4, c[1]);
  const Value y = normalize_rows(c, x, true);
  const Value kept = c.has(7) ? eq(c.expanded(c[7], ids.shape()), 1) : ne(ids, ids);
  return {scaled_and_shifted(c, y, 5, 6), select(sum(cast(kept, DType::I32), {1}), 1, 0), x};
}

Value lp_norm(Call& c) {
  const Value x = c[0];
  const Axes axis{checked_axis(c.integer("axis", -1), x.rank())};
  const std::int64_t order = c.integer("p", 2);
  demand(order == 1 || order == 2, "its p is {}", order);
  const Value norm = order == 1 ? sum(abs(x), axis) : sqrt(sum(square(x), axis));
  return where(eq(norm, 0), 0, x / norm);
}

Value local_response_norm(Call& c) {
  const Value x = moved(c[0], checked_axis(1, c[0].rank()), c[0].rank() - 1);
  const std::int64_t size = c.positive("size");
  const Windows windows =
      Windows::sliding(x.shape(), {x.size(-1)}, {{size}, {1}, {(size - 1) / 2}, {1}});
  const Value energy = c.builder.reduce(Op::Add, windows.read(square(x)), windows.tap_axes());
  const Value base =
      c.real("bias", 1) + energy * (c.real("alpha", 1e-4F) / static_cast<double>(size));
  return moved(x * power(base, -c.real("beta", 0.75)), x.rank() - 1, 1);
}

Value mean_variance_norm(Call& c) {
  const Axes axes = checked_axes(c.list("axes", {0, 2, 3}), c[0].rank());
  const Value centred = c[0] - mean(c[0], axes);
  return centred / (sqrt(mean(square(centred), axes)) + c.real("epsilon", 1e-9F));
}

}  // namespace

Lowerings norm_ops() {
  return {
      {"BatchNormalization", batch_norm},
      {"InstanceNormalization", instance_norm},
      {"GroupNormalization", group_norm},
      {".GroupNorm", runtime_group_norm},
      {"LayerNormalization", layer_norm<true>},
      {"RMSNormalization SimplifiedLayerNormalization", layer_norm<false>},
      {".SkipLayerNormalization", skip_layer_norm<true>},
      {".SkipSimplifiedLayerNormalization", skip_layer_norm<false>},
      {".EmbedLayerNormalization", embed_layer_norm},
      {"LpNormalization", lp_norm},
      {"LRN", local_response_norm},
      {"MeanVarianceNormalization", mean_variance_norm},
  };
}

}  // namespace braze::capture::onnx
