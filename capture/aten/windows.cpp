#include "capture/aten/windows.h"

#include <utility>

namespace braze::capture::aten {

Windows::Windows(Shape source, const Shape& counts, const Shape& taps)
    : source(std::move(source)), spatial(static_cast<int>(counts.size())) {
  shape = joined(joined(part(this->source, 0, batch_rank()), counts), taps);
  map.indices = part(axes_of(shape), 0, batch_rank() + spatial);
}

Windows Windows::sliding(Shape source, const Shape& counts, const Sliding& sliding) {
  Windows windows(std::move(source), counts, sliding.kernel);
  for (int i = 0; i < windows.spatial; ++i) {
    windows.place(i, windows.window(i) * sliding.stride.at(i) - sliding.padding.at(i) +
                         windows.tap(i) * sliding.dilation.at(i));
  }
  return windows;
}

Axes Windows::tap_axes() const {
  return axis_range(batch_rank() + spatial, batch_rank() + 2 * spatial);
}

Expr Windows::window(int i) const { return Expr::axis(batch_rank() + i, shape[batch_rank() + i]); }
Expr Windows::tap(int i) const { return window(spatial + i); }

void Windows::place(int i, const Expr& position) {
  map.indices[batch_rank() + i] = position;
  restrict(position);
  restrict(source[batch_rank() + i] - 1 - position);
}

void Windows::restrict(const Expr& margin) {
  if (!provably_le(0, margin)) map.conditions.push_back(margin);
}

Value Windows::read(Value x, Scalar fill) const { return reindex(x, shape, map, fill); }

Value sum_of_taps(Value taps, const Shape& source, const Sliding& sliding) {
  const int spatial = static_cast<int>(sliding.kernel.size());
  const int rank = static_cast<int>(source.size());
  const int batch = rank - spatial;
  Shape shape = source;
  for (int i = 0; i < spatial; ++i) {
    const Expr& stride = sliding.stride[i];
    // With whole strides, the loop splits in two and no index is divided.
    shape[batch + i] = ceil_div(source[batch + i], stride) * stride;
    shape.push_back(sliding.dilation[i] == 1 ? ceil_div(sliding.kernel[i], stride)
                                             : sliding.kernel[i]);
  }
  const std::vector<Expr> at = axes_of(shape);
  IndexMap map{at};
  for (int i = 0; i < spatial; ++i) {
    const Expr& stride = sliding.stride[i];
    const Expr position = at[batch + i] + sliding.padding[i];
    Expr& window = map.indices[batch + i];
    Expr& tap = map.indices[rank + i];
    if (sliding.dilation[i] == 1) {
      window = floor_div(position, stride) - at[rank + i];
      tap = mod(position, stride) + at[rank + i] * stride;
      map.conditions.push_back(sliding.kernel[i] - 1 - tap);
    } else {
      const Expr start = position - tap * sliding.dilation[i];
      window = floor_div(start, stride);
      map.conditions.push_back(-mod(start, stride));
    }
    map.conditions.insert(map.conditions.end(), {window, taps.size(batch + i) - 1 - window});
  }
  const Value sums =
      taps.builder->reduce(Op::Add, reindex(taps, shape, map), axis_range(rank, rank + spatial));
  return reindex(sums, source, {axes_of(source)});
}

}  // namespace braze::capture::aten
