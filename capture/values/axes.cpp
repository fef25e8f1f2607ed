#include "capture/values/axes.h"

#include <algorithm>
#include <utility>

namespace braze::capture::aten {

Axes axes_except(Value x, int axis) {
  Axes axes = all_axes(x);
  std::erase(axes, axis);
  return axes;
}

Expr count(Value x, const Axes& axes) {
  Expr elements = 1;
  for (const int axis : axes) elements *= x.size(axis);
  return elements;
}

Shape with_extent(Shape shape, int axis, const Expr& extent) {
  shape.at(axis) = extent;
  return shape;
}

Shape joined(Shape front, const Shape& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

Shape part(const Shape& shape, int first, int end) {
  ensure(0 <= first && first <= end && std::cmp_less_equal(end, shape.size()),
         "[{}] has no axes {} to {}", to_string(shape), first, end);
  return {shape.begin() + first, shape.begin() + end};
}

Expr if_positive(const Expr& value) {
  if (provably_le(value, 0)) return 0;
  return provably_le(1, value) ? Expr(1) : min(max(value, 0), 1);
}

Expr from_start(const Expr& position, const Expr& extent) {
  return position + if_positive(-position) * extent;
}

Value reindex(Value x, Shape shape, IndexMap map, Scalar fill) {
  fill = convert(fill, x.dtype());
  if (is_empty(x.shape())) return constant(x, fill, std::move(shape));
  return x.builder->reindex(x, std::move(shape), std::move(map), {}, fill);
}

Value transpose(Value x, int a, int b) {
  if (a == b) return x;
  Axes order = all_axes(x);
  std::swap(order.at(a), order.at(b));
  return permute(x, order);
}

Value slice(Value x, int axis, const Expr& start, const Expr& extent) {
  return x.builder->slice(x, axis, start, extent);
}

Value select(Value x, int axis, const Expr& position) {
  Shape shape = x.shape();
  shape.erase(shape.begin() + axis);
  std::vector<Expr> indices = axes_of(shape);
  indices.insert(indices.begin() + axis, position);
  return reindex(x, shape, {indices});
}

Value placed_at(Value x, int axis, int rank) {
  Shape shape = joined(Shape(axis, 1), x.shape());
  shape.resize(rank, 1);
  return reindex(x, shape, {part(axes_of(shape), axis, axis + x.rank())});
}

Value unsqueeze(Value x, int axis) {
  Shape shape = x.shape();
  shape.insert(shape.begin() + axis, 1);
  std::vector<Expr> indices = axes_of(shape);
  indices.erase(indices.begin() + axis);
  return reindex(x, shape, {indices});
}

Value positions(Value x, int axis) {
  return x.builder->index(Expr::axis(axis, x.size(axis)), x.shape());
}

Value iota(Builder& builder, const Expr& extent) {
  return builder.index(Expr::axis(0, extent), {extent});
}

Value gather(Value x, int axis, Value index) {
  const Shape shape = index.shape();
  const IndexMap map{with_extent(axes_of(shape), axis, index_operand(0, x.size(axis)))};
  return x.builder->reindex(x, shape, map, {cast(index, DType::I64)});
}

Value index_select(Value x, int axis, Value index) {
  const Shape source = x.shape();
  const Shape shape =
      joined(joined(part(source, 0, axis), index.shape()), part(source, axis + 1, x.rank()));
  const int rank = static_cast<int>(shape.size());
  const std::vector<Expr> at = axes_of(shape);
  const IndexMap map{joined(joined(part(at, 0, axis), {index_operand(0, source[axis])}),
                            part(at, axis + index.rank(), rank))};
  return x.builder->reindex(x, shape, map, {placed_at(cast(index, DType::I64), axis, rank)});
}

Value scatter(Value base, int axis, Value index, Value update, std::optional<Op> combine) {
  if (is_empty(update.shape())) return base;
  const IndexMap map{with_extent(axes_of(update.shape()), axis, index_operand(0, base.size(axis)))};
  return base.builder->scatter(base, update, map, {cast(index, DType::I64)}, combine);
}

Value reduce(Op op, Value x, const Axes& axes) {
  return axes.empty() ? x : x.builder->reduce(op, x, axes, true);
}

}  // namespace braze::capture::aten
