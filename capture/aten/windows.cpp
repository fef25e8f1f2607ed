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

Value Windows::accumulate(Value taps) const {
  return taps.builder->scatter(constant(taps, 0.0, source), broadcast(taps, shape), map, {},
                               Op::Add);
}

}  // namespace braze::capture::aten
