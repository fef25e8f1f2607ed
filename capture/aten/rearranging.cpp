#include "capture/aten/lowering.h"

namespace braze::capture::aten {
namespace {

template <bool stacks>
Value join(Call& c) {
  const int axis = c.axis(1, c.rank());
  Values parts;
  for (const auto& each : c.tensors(0)) {
    if (is_empty(each->shape())) continue;
    const Value piece = cast(stacks ? unsqueeze(*each, axis) : *each, c.dtype());
    const Shape shape = with_extent(c.shape(), axis, piece.size(axis));
    parts.push_back(reindex(piece, shape, {axes_of(shape)}));
  }
  return c.builder().concat(parts, axis);
}

Value flip(Call& c) {
  std::vector<Expr> at = axes_of(c.shape());
  for (const int axis : c.axes(1)) at[axis] = c.shape()[axis] - 1 - at[axis];
  return reindex(c.tensor(0), c.shape(), {at});
}

Value roll(Call& c) {
  Axes axes = c.axes(2);
  Value x = axes.empty() ? flatten(c.tensor(0)) : c.tensor(0);
  if (axes.empty()) axes = {0};
  const std::vector<Expr> shifts = c.exprs(1);
  refuse_if(shifts.size() != axes.size(), "the shifts and the axes differ in number");
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Expr extent = x.size(axes[i]);
    const Expr moved = mod(shifts[i], max(extent, 1));
    if (moved == 0) continue;
    x = c.builder().concat(
        {slice(x, axes[i], extent - moved, moved), slice(x, axes[i], 0, extent - moved)}, axes[i]);
    const Shape shape = with_extent(x.shape(), axes[i], extent);
    x = reindex(x, shape, {axes_of(shape)});
  }
  return reshape(x, c.shape());
}

Value repeat(Call& c) {
  const Value x = c.tensor(0);
  std::vector<Expr> at = part(axes_of(c.shape()), c.rank() - x.rank(), c.rank());
  for (const int axis : all_axes(x)) at[axis] = mod(at[axis], max(x.size(axis), 1));
  return reindex(x, c.shape(), {at});
}

/// The padded tensor's positions, counted from where the original starts.
std::vector<Expr> unpadded_positions(const Shape& padded, const std::vector<Expr>& padding) {
  std::vector<Expr> at = axes_of(padded);
  for (std::size_t i = 0; i < padding.size() / 2; ++i) {
    Expr& position = at.at(at.size() - 1 - i);
    position = position - padding[2 * i];
  }
  return at;
}

Value constant_pad(Call& c) {
  const Value x = c.tensor(0);
  IndexMap map{unpadded_positions(c.shape(), c.exprs(1))};
  for (const int axis : all_axes(x)) {
    for (const Expr& margin : {map.indices[axis], x.size(axis) - 1 - map.indices[axis]}) {
      if (!provably_le(0, margin)) map.conditions.push_back(margin);
    }
  }
  const Value fill = c.fitting(2);
  if (const auto known = literal_of(fill)) return reindex(x, c.shape(), map, *known);
  const Value inside = c.builder().literal(std::int64_t{1}, DType::Bool, x.shape());
  return where(reindex(inside, c.shape(), map), widen(reindex(x, c.shape(), map)), widen(fill));
}

Expr reflected(const Expr& position, const Expr& last) {
  const Expr distance = max(position, -position);
  return min(distance, 2 * last - distance);
}

Expr replicated(const Expr& position, const Expr& last) { return max(min(position, last), 0); }

using Edge = Expr (*)(const Expr& position, const Expr& last);

IndexMap edge_map(Edge edge, const Shape& original, const Shape& padded,
                  const std::vector<Expr>& padding) {
  std::vector<Expr> at = unpadded_positions(padded, padding);
  for (std::size_t axis = at.size() - padding.size() / 2; axis < at.size(); ++axis) {
    at[axis] = edge(at[axis], original[axis] - 1);
  }
  return {at};
}

template <Edge edge>
Value edge_pad(Call& c) {
  const Value x = c.tensor(0);
  std::vector<Expr> padding = c.exprs(1);
  const Expr before = padding.at(0);
  const Expr after = padding.at(1);
  if (!provably_le(0, before) || !provably_le(0, after))
    return reindex(x, c.shape(), edge_map(edge, x.shape(), c.shape(), padding));
  // In three parts, so that the middle of each row is a plain copy.
  const int last = c.rank() - 1;
  const auto columns = [&](const Expr& first, const Expr& count) {
    const Shape shape = with_extent(c.shape(), last, count);
    padding[0] = -first;
    IndexMap map = edge_map(edge, x.shape(), shape, padding);
    if (first == 0) map.indices.back() = Expr::axis(last, count);
    return reindex(x, shape, map);
  };
  return c.builder().concat(
      {columns(-before, before), columns(0, x.size(last)), columns(x.size(last), after)}, last);
}

/// The gradient of padding one axis, which had `extent` elements, with `before` ahead of them.
using EdgeGradient = Value (*)(Value gradient, int axis, const Expr& extent, const Expr& before);

/// The gradient at `position` along `axis`, and 0 where that is outside or `margin` is negative.
Value gradient_at(Value gradient, int axis, const Shape& shape, const Expr& position,
                  const Expr& margin = 0) {
  return reindex(gradient, shape,
                 {with_extent(axes_of(shape), axis, position),
                  {position, gradient.size(axis) - 1 - position, margin}});
}

Value reflection_gradient(Value gradient, int axis, const Expr& extent, const Expr& before) {
  const Shape shape = with_extent(gradient.shape(), axis, extent);
  const Expr at = Expr::axis(axis, extent);
  return gradient_at(gradient, axis, shape, before - at, at - 1) +
         gradient_at(gradient, axis, shape, before + at) +
         gradient_at(gradient, axis, shape, before + 2 * (extent - 1) - at, extent - 2 - at);
}

Value replication_gradient(Value gradient, int axis, const Expr& extent, const Expr& before) {
  const Shape shape = with_extent(gradient.shape(), axis, extent);
  const Expr at = Expr::axis(axis, extent);
  const Expr padded = gradient.size(axis);
  const auto edge = [&](const Expr& first, const Expr& end, const Expr& margin) {
    const Value total = sum(slice(gradient, axis, first, end - first), {axis});
    return gradient_at(total, axis, shape, 0, margin);
  };
  const auto within = [&](const Expr& position) { return max(min(position, padded), 0); };
  return edge(0, within(before), -at) + gradient_at(gradient, axis, shape, before + at) +
         edge(within(before + extent), padded, at + 1 - extent);
}

template <EdgeGradient along_axis>
Value edge_pad_backward(Call& c) {
  const std::vector<Expr> padding = c.exprs(2);
  Value gradient = c[0];
  for (int i = static_cast<int>(padding.size()) / 2 - 1; i >= 0; --i) {
    const int axis = c.rank() - 1 - i;
    gradient = along_axis(gradient, axis, c.shape().at(axis), padding[2 * i]);
  }
  return gradient;
}

template <bool upper>
Value triangle(Call& c) {
  const std::vector<Expr> at = axes_of(c.shape());
  const Value above = c.builder().index(at.back() - at[at.size() - 2], c.shape());
  const Value diagonal = c.as(1, DType::I64);
  return where(upper ? above >= diagonal : above <= diagonal, c[0], 0);
}

/// Views the last three axes as `split`, and reorders those.
Value shuffle(Call& c, const Shape& split, const Axes& order) {
  const int batch = c.rank() - 3;
  Axes whole = axis_range(0, batch);
  for (const int axis : order) whole.push_back(batch + axis);
  const Value x = reshape(c.tensor(0), joined(part(c.shape(), 0, batch), split));
  return reshape(permute(x, whole), c.shape());
}

Value pixel_shuffle(Call& c) {
  const Value x = c.tensor(0);
  return shuffle(c, {c.shape()[c.rank() - 3], c.expr(1), c.expr(1), x.size(-2), x.size(-1)},
                 {0, 3, 1, 4, 2});
}

Value pixel_unshuffle(Call& c) {
  return shuffle(
      c, {c.tensor(0).size(-3), c.shape()[c.rank() - 2], c.expr(1), c.shape().back(), c.expr(1)},
      {0, 2, 4, 1, 3});
}

}  // namespace

Lowerings rearranging_ops() {
  return {
      {"cat", join<false>},
      {"stack", join<true>},
      {"flip", flip},
      {"roll", roll},
      {"repeat", repeat},
      {"tril", triangle<false>},
      {"triu", triangle<true>},
      {"pixel_shuffle", pixel_shuffle},
      {"pixel_unshuffle", pixel_unshuffle},
      {"constant_pad_nd", constant_pad},
      {"reflection_pad1d reflection_pad2d reflection_pad3d", edge_pad<reflected>},
      {"replication_pad1d replication_pad2d replication_pad3d", edge_pad<replicated>},
      {"reflection_pad1d_backward reflection_pad2d_backward reflection_pad3d_backward",
       edge_pad_backward<reflection_gradient>},
      {"replication_pad1d_backward replication_pad2d_backward replication_pad3d_backward",
       edge_pad_backward<replication_gradient>},
  };
}

}  // namespace braze::capture::aten
