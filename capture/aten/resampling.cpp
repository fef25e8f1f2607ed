#include <algorithm>

#include "capture/aten/lowering.h"
#include "capture/aten/resize.h"

namespace braze::capture::aten {
namespace {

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

template <Mode mode>
Value upsample_antialiased(Call& c) {
  Value x = c[0];
  // Filtering within rows is the slower pass, so it gets the image with fewer of them.
  const bool loses_rows = c.builder().hint(c.shape()[2] - x.size(2)) < 0;
  for (const int axis : loses_rows ? Axes{2, 3} : Axes{3, 2}) {
    const Resize resize = resize_of(c, mode, 2, axis, x.size(axis), c.shape()[axis]);
    if (resize.from == resize.to) continue;
    const Antialiasing filter(mode, resize, x);
    const Value centre = unsqueeze(filter.centres, 1);
    const Value weights = filter.weights(centre, filter.sources());
    x = weighted_sums(runs_from(x, axis, filter.first(centre), filter.taps), axis,
                      weights / sum(weights, {1}), filter.covers(centre, filter.sources()));
  }
  return x;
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
  };
}

}  // namespace braze::capture::aten
