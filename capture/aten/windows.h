#pragma once

#include <vector>

#include "capture/values/axes.h"

namespace braze::capture::aten {

/// How a window slides along each spatial axis.
struct Sliding {
  std::vector<Expr> kernel, stride, padding, dilation;
};

/// Windows over the last axes of a tensor, as the axes [batch..., window..., tap...].
struct Windows {
  Shape source;
  Shape shape;
  IndexMap map;
  int spatial = 0;

  /// `counts` has the number of windows along each spatial axis.
  Windows(Shape source, const Shape& counts, const Shape& taps);
  static Windows sliding(Shape source, const Shape& counts, const Sliding& sliding);

  [[nodiscard]] int batch_rank() const { return static_cast<int>(source.size()) - spatial; }
  [[nodiscard]] Axes tap_axes() const;
  /// The variables of spatial axis `i`.
  [[nodiscard]] Expr window(int i) const;
  [[nodiscard]] Expr tap(int i) const;
  /// Sets where the taps lie along spatial axis `i`. Those outside the source do not count.
  void place(int i, const Expr& position);
  /// Keeps only the taps where `margin` is not negative.
  void restrict(const Expr& margin);

  [[nodiscard]] Value read(Value x, Scalar fill = std::int64_t{0}) const;
};

/// The gradient of reading sliding windows: each element of `source` is the sum of the taps that
/// lie on it. It gathers those, as a scatter could use neither vectors nor threads.
Value sum_of_taps(Value taps, const Shape& source, const Sliding& sliding);

}  // namespace braze::capture::aten
