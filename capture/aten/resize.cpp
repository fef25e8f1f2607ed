#include "capture/aten/resize.h"

namespace braze::capture::aten {

Resize resize_of(Call& c, Mode mode, int first, int axis, const Expr& from, const Expr& to) {
  const int factor = first + (is_nearest(mode) ? 0 : 1) + axis - 2;
  return {from, to, !is_nearest(mode) && c.flag(first),
          c.has(factor) ? std::optional(c.as(factor, DType::F64)) : std::nullopt};
}

Expr stays(Call& c, int axis) {
  const Expr growth = c.shape()[axis] - c.tensor(0).size(axis);
  return 1 - if_positive(max(growth, -growth));
}

Resize with_shortcuts(Resize resize, const Expr& ignored) {
  if (!resize.factor) return resize;
  const auto size = [&](const Expr& value) { return resize.factor->builder->index(value); };
  const Value simple =
      eq(size(resize.to - resize.from), 0) | eq(size(resize.to - 2 * resize.from), 0);
  resize.factor = where(simple & (size(ignored) > 0), 0, *resize.factor);
  return resize;
}

std::vector<Tap> taps_of(Call& c, Mode mode, const Resize& resize) {
  const DType dtype = is_nearest(mode) ? DType::F32 : compute_dtype(c.dtype());
  const Value i = cast(iota(c.builder(), resize.to), dtype);
  const Value step = resize.step(i);
  if (is_nearest(mode)) {
    return {
        {floor((mode == Mode::Nearest ? i : i + 0.5) * step), constant(c[0], 1.0, {resize.to})}};
  }
  const Value coordinate = resize.align_corners ? step * i : step * (i + 0.5) - 0.5;
  if (mode == Mode::Cubic) return cubic_taps(coordinate);
  const Value same_size = eq(c.builder().index(resize.to - resize.from), 0);
  return linear_taps(where(same_size, i, at_least(coordinate, 0)));
}

Value runs_from(Value x, int axis, Value first, const Expr& length) {
  Shape shape = with_extent(x.shape(), axis, first.size(0));
  shape.insert(shape.begin() + axis + 1, length);
  std::vector<Expr> at = axes_of(shape);
  const Expr position = index_operand(0, x.size(axis)) + at[axis + 1];
  at.erase(at.begin() + axis + 1);
  return x.builder->reindex(x, shape,
                            {with_extent(at, axis, position), {x.size(axis) - 1 - position}},
                            {placed_at(cast(first, DType::I64), axis, x.rank() + 1)});
}

Value weighted_sums(Value runs, int axis, Value weights, Value takes_part) {
  const Value terms = runs * placed_at(weights, axis, runs.rank());
  return runs.builder->reduce(Op::Add, where(placed_at(takes_part, axis, runs.rank()), terms, 0),
                              {axis + 1});
}

Value antialias_filter(Mode mode, Value distance) {
  constexpr double kA = -0.5;
  if (mode == Mode::Linear) return at_least(1 - distance, 0);
  return where(distance < 1, cubic_near(distance, kA),
               where(distance < 2, cubic_far(distance, kA), 0));
}

}  // namespace braze::capture::aten
