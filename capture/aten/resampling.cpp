#include <algorithm>
#include <bit>
#include <cmath>

#include "capture/aten/interpolation.h"
#include "capture/aten/lowering.h"

namespace braze::capture::aten {
namespace {

enum class Mode : std::uint8_t { Nearest, NearestExact, Linear, Cubic };

constexpr bool is_nearest(Mode mode) { return mode == Mode::Nearest || mode == Mode::NearestExact; }

/// The resizing of one axis.
struct Resize {
  Expr from, to;
  bool align_corners;
  std::optional<Value> factor;  ///< The caller's to / from, in float64.

  /// The distance between results, in source positions and in the dtype of `like`.
  [[nodiscard]] Value step(Value like) const {
    if (align_corners)
      return number(like, (from - 1) * if_positive(to - 1)) / number(like, max(to - 1, 1));
    const Value ratio = number(like, from) / number(like, to);
    return factor ? where(*factor > 0, cast(1 / *factor, like.dtype()), ratio) : ratio;
  }

  /// The factor, if it is a power of two, which floats divide by exactly.
  [[nodiscard]] std::optional<std::int64_t> exact_factor() const {
    const auto ratio = exact_div(to, from).value_or(0).as_constant();
    if (!ratio || !std::has_single_bit(static_cast<std::uint64_t>(*ratio))) return std::nullopt;
    return !factor || is_literal(*factor, static_cast<double>(*ratio)) ? ratio : std::nullopt;
  }
};

/// The options start at argument `first`: align_corners where the mode has it, then the factors.
Resize resize_of(Call& c, Mode mode, int first, int axis, const Expr& from, const Expr& to) {
  const int factor = first + (is_nearest(mode) ? 0 : 1) + axis - 2;
  return {from, to, !is_nearest(mode) && c.flag(first),
          c.has(factor) ? std::optional(c.as(factor, DType::F64)) : std::nullopt};
}

/// 1 where the op leaves the size of this axis as it is, else 0.
Expr stays(Call& c, int axis) {
  const Expr growth = c.shape()[axis] - c.tensor(0).size(axis);
  return 1 - if_positive(max(growth, -growth));
}

/// Some of eager's nearest-neighbour kernels ignore the factor along an axis whose size stays or
/// doubles. This is 1 where such a kernel runs, else 0.
Expr ignores_factor(Call& c, int axis) {
  constexpr int kSmallImage = 128;
  constexpr int kFewChannels = 3;
  if (c.rank() == 3) return 0;
  if (c.rank() == 4 && c.on_gpu()) return stays(c, axis);
  Expr by_layout = c.placed(0).strides[1] == 1 ? if_positive(c.shape()[1] - kFewChannels) : 0;
  if (c.rank() == 5) return by_layout;
  return max(by_layout, if_positive(kSmallImage + 1 - c.shape()[2] - c.shape()[3]));
}

/// Drops the factor where `ignored` is 1 and the size stays or doubles.
Resize with_shortcuts(Resize resize, const Expr& ignored) {
  if (!resize.factor) return resize;
  const auto size = [&](const Expr& value) { return resize.factor->builder->index(value); };
  const Value simple =
      eq(size(resize.to - resize.from), 0) | eq(size(resize.to - 2 * resize.from), 0);
  resize.factor = where(simple & (size(ignored) > 0), 0, *resize.factor);
  return resize;
}

/// Positions past either end are clamped by the gather or scatter that takes them.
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

template <Mode mode>
Value upsample(Call& c) {
  Value x = c[0];
  // Blending within rows takes gathers, so it gets the image with fewer of them.
  Axes axes = axis_range(2, c.rank());
  if (c.builder().hint(c.shape()[c.rank() - 2] - x.size(-2)) >= 0) std::ranges::reverse(axes);
  for (const int axis : axes) {
    Resize resize = resize_of(c, mode, 2, axis, x.size(axis), c.shape()[axis]);
    const Shape shape = with_extent(x.shape(), axis, resize.to);
    if (const auto factor = resize.exact_factor(); factor && is_nearest(mode)) {
      const std::vector<Expr> at = axes_of(shape);
      x = reindex(x, shape, {with_extent(at, axis, floor_div(at[axis], *factor))});
      continue;
    }
    if (mode == Mode::Nearest) resize = with_shortcuts(resize, ignores_factor(c, axis));
    std::optional<Value> blend;
    for (const auto& [position, weight] : taps_of(c, mode, resize)) {
      const Value term = index_select(x, axis, position) * placed_at(weight, axis, x.rank());
      blend = blend ? *blend + term : term;
    }
    x = *blend;
  }
  return x;
}

Value antialias_filter(Mode mode, Value distance) {
  constexpr double kA = -0.5;
  if (mode == Mode::Linear) return at_least(1 - distance, 0);
  return where(distance < 1, cubic_near(distance, kA),
               where(distance < 2, cubic_far(distance, kA), 0));
}

/// result[..., i, j, ...] = x[..., first[i, 0] + j, ...] along `axis`, or 0 past the end.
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

/// Shrinking widens the filter, so that every source element counts.
template <Mode mode>
Value upsample_antialiased(Call& c) {
  Value x = c[0];
  // Filtering within rows is the slower pass, so it gets the image with fewer of them.
  const bool loses_rows = c.builder().hint(c.shape()[2] - x.size(2)) < 0;
  for (const int axis : loses_rows ? Axes{2, 3} : Axes{3, 2}) {
    const Resize resize = resize_of(c, mode, 2, axis, x.size(axis), c.shape()[axis]);
    if (resize.from == resize.to) continue;
    const Value step = resize.step(x);
    refuse_if(!literal_of(step), "the filter's width is symbolic");
    const double stretch = std::max(to_double(*literal_of(step)), 1.0);
    const double reach = stretch * (mode == Mode::Linear ? 1 : 2);
    const Expr taps = 2 * static_cast<std::int64_t>(std::ceil(reach)) + 1;
    const Value centre = unsqueeze(step * (cast(iota(c.builder(), resize.to), x.dtype()) + 0.5), 1);
    const Value first = at_least(floor(centre - reach + 0.5), 0);
    const Value position = first + cast(iota(c.builder(), taps), x.dtype());
    const Value inside = position < at_most(floor(centre + reach + 0.5), number(x, resize.from));
    Value weight = where(inside, antialias_filter(mode, abs(position - centre + 0.5) / stretch), 0);
    weight = weight / sum(weight, {1});
    const Value terms = runs_from(x, axis, first, taps) * placed_at(weight, axis, c.rank() + 1);
    x = c.builder().reduce(Op::Add, where(placed_at(inside, axis, c.rank() + 1), terms, 0),
                           {axis + 1});
  }
  return x;
}

template <Mode mode>
Value upsample_backward(Call& c) {
  Value gradient = c[0];
  // Eager copies it, whatever the factors are.
  if (mode == Mode::Cubic && gradient.shape() == c.shape()) return gradient;
  const Expr ignored = c.rank() == 4 && c.on_gpu() ? min(stays(c, 2), stays(c, 3)) : 1;
  for (int axis = 2; axis < c.rank(); ++axis) {
    Resize resize = resize_of(c, mode, 3, axis, c.shape()[axis], gradient.size(axis));
    if (mode == Mode::Nearest) resize = with_shortcuts(resize, ignored);
    Value sums = constant(gradient, 0.0, with_extent(gradient.shape(), axis, resize.from));
    for (const auto& [position, weight] : taps_of(c, mode, resize)) {
      sums = scatter(sums, axis, placed_at(position, axis, c.rank()),
                     gradient * placed_at(weight, axis, c.rank()), Op::Add);
    }
    gradient = sums;
  }
  return gradient;
}

}  // namespace

Lowerings resampling_ops() {
  return {
      {"upsample_nearest1d upsample_nearest2d upsample_nearest3d", upsample<Mode::Nearest>},
      {"_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d",
       upsample<Mode::NearestExact>},
      {"upsample_linear1d upsample_bilinear2d upsample_trilinear3d", upsample<Mode::Linear>},
      {"upsample_bicubic2d", upsample<Mode::Cubic>},
      {"_upsample_bilinear2d_aa", upsample_antialiased<Mode::Linear>},
      {"_upsample_bicubic2d_aa", upsample_antialiased<Mode::Cubic>},
      {"upsample_nearest1d_backward upsample_nearest2d_backward upsample_nearest3d_backward",
       upsample_backward<Mode::Nearest>},
      {"_upsample_nearest_exact1d_backward _upsample_nearest_exact2d_backward "
       "_upsample_nearest_exact3d_backward",
       upsample_backward<Mode::NearestExact>},
      {"upsample_linear1d_backward upsample_bilinear2d_backward upsample_trilinear3d_backward",
       upsample_backward<Mode::Linear>},
      {"upsample_bicubic2d_backward", upsample_backward<Mode::Cubic>},
  };
}

}  // namespace braze::capture::aten
