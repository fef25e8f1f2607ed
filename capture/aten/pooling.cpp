#include "capture/aten/lowering.h"
#include "capture/aten/windows.h"

namespace braze::capture::aten {
namespace {

Shape last(const Shape& shape, int number) {
  const int rank = static_cast<int>(shape.size());
  return part(shape, rank - number, rank);
}

/// The kernel, stride and padding are the arguments from `first` on.
Sliding sliding_of(Call& c, int first, int spatial) {
  Sliding sliding{c.exprs(first, spatial), c.exprs(first + 1, spatial), c.exprs(first + 2, spatial),
                  Shape(spatial, 1)};
  if (sliding.stride.empty()) sliding.stride = sliding.kernel;
  return sliding;
}

struct Pooling {
  Windows windows;
  Expr divisor;  ///< Of each window's sum, in terms of the pooled tensor's axes.
};

/// After the sliding come ceil_mode, count_include_pad and divisor_override.
Pooling sliding_average(Call& c, int first, int spatial, const Shape& source, const Shape& pooled) {
  const Sliding sliding = sliding_of(c, first, spatial);
  const Windows windows = Windows::sliding(source, last(pooled, spatial), sliding);
  if (c.has(first + 5)) return {windows, c.expr(first + 5)};
  if (!c.flag(first + 3) && c.flag(first + 4)) return {windows, numel(sliding.kernel)};
  Expr divisor = 1;
  for (int i = 0; i < spatial; ++i) {
    const Expr start = windows.window(i) * sliding.stride[i] - sliding.padding[i];
    const Expr margin = c.flag(first + 4) ? sliding.padding[i] : Expr(0);
    divisor *=
        min(start + sliding.kernel[i], last(source, spatial)[i] + margin) - max(start, -margin);
  }
  return {windows, divisor};
}

Pooling adaptive(int spatial, const Shape& source, const Shape& pooled) {
  const Shape sizes = last(source, spatial);
  const Shape counts = last(pooled, spatial);
  Shape taps;
  for (int i = 0; i < spatial; ++i) {
    taps.push_back(exact_div(sizes[i], counts[i]).value_or(ceil_div(sizes[i], counts[i]) + 1));
  }
  Pooling pooling{Windows(source, counts, taps), 1};
  Windows& windows = pooling.windows;
  for (int i = 0; i < spatial; ++i) {
    const Expr start = floor_div(windows.window(i) * sizes[i], counts[i]);
    const Expr length = ceil_div((windows.window(i) + 1) * sizes[i], counts[i]) - start;
    windows.place(i, start + windows.tap(i));
    windows.restrict(length - 1 - windows.tap(i));
    pooling.divisor *= length;
  }
  return pooling;
}

Value divided(Value pooled, const Expr& divisor) {
  refuse_if(divisor == 0, "the divisor is 0");
  const Value by = cast(pooled.builder->index(divisor, pooled.shape()), pooled.dtype());
  return apply(is_float(pooled.dtype()) ? Op::Div : Op::TruncDivide, {pooled, by});
}

Value summands(Call& c) {
  refuse_if(!is_float(c.dtype()) && c.dtype() != DType::I64, "it takes only floats and int64");
  return c[0];
}

Value average(Call& c, const Pooling& pooling) {
  return divided(sum(pooling.windows.read(summands(c)), pooling.windows.tap_axes()),
                 pooling.divisor);
}

template <int spatial>
Value average_pool(Call& c) {
  return average(c, sliding_average(c, 1, spatial, c[0].shape(), c.shape()));
}

template <int spatial>
Value average_pool_backward(Call& c) {
  const auto [windows, divisor] = sliding_average(c, 2, spatial, c.shape(), c[0].shape());
  const Value shares = placed_at(divided(c[0], divisor), 0, c.rank() + spatial);
  return sum_of_taps(broadcast(shares, windows.shape), c.shape(), sliding_of(c, 2, spatial));
}

template <int spatial>
Value adaptive_average_pool(Call& c) {
  constexpr std::int64_t kWideWindow = 4;
  const Pooling pooling = adaptive(spatial, c[0].shape(), c.shape());
  if (c.builder().hint(pooling.windows.shape.back()) < kWideWindow) return average(c, pooling);
  // Axis by axis, so that the pass over the whole image adds contiguous rows.
  Value x = summands(c);
  for (int axis = c.rank() - spatial; axis < c.rank(); ++axis) {
    x = transpose(x, axis, c.rank() - 1);
    const Value taps = adaptive(1, x.shape(), {c.shape()[axis]}).windows.read(x);
    x = transpose(c.builder().reduce(Op::Add, taps, {c.rank()}), axis, c.rank() - 1);
  }
  return divided(x, pooling.divisor);
}

/// For each of `extent` positions along `axis`, the sum of the adaptive windows that hold it.
Value sum_of_adaptive_windows(Value x, int axis, const Expr& extent) {
  const Expr windows = x.size(axis);
  const int rank = x.rank();
  const Expr most = exact_div(extent, windows) ? 1 : ceil_div(windows, extent) + 1;
  const Shape shape = joined(with_extent(x.shape(), axis, extent), {most});
  const std::vector<Expr> at = axes_of(shape);
  const Expr window = floor_div(at[axis] * windows, extent) + at[rank];
  IndexMap map{with_extent(part(at, 0, rank), axis, window)};
  if (most != 1) map.conditions.push_back((at[axis] + 1) * windows - 1 - window * extent);
  return x.builder->reduce(Op::Add, reindex(x, shape, map), {rank});
}

template <int spatial>
Value adaptive_average_pool_backward(Call& c) {
  refuse_if(is_empty(c[0].shape()), "the gradient is empty");
  Value x = divided(c[0], adaptive(spatial, c.shape(), c[0].shape()).divisor);
  for (int axis = c.rank() - 1; axis >= c.rank() - spatial; --axis)
    x = sum_of_adaptive_windows(x, axis, c.shape()[axis]);
  return x;
}

/// Each window's maximum and its position in the image: the first, but the last of several NaNs.
Values maximum_and_position(Value x, const Windows& windows) {
  const Value taps = windows.read(x, lowest(x.dtype()));
  const Value best = reduce(Op::Maximum, taps, windows.tap_axes());
  const Shape image = last(x.shape(), windows.spatial);
  const Expr flat =
      linear_offset(last(axes_of(x.shape()), windows.spatial), row_major_strides(image));
  const Scalar nowhere = highest(DType::I64);
  const Value position = windows.read(x.builder->index(flat, x.shape()), nowhere);
  const Value ranks = where(is_nan(taps), -1 - position, where(eq(taps, best), position, nowhere));
  const Value first = reduce(Op::Minimum, ranks, windows.tap_axes());
  return {best, where(first < 0, -1 - first, first)};
}

template <int spatial>
Values max_pool(Call& c) {
  Sliding sliding = sliding_of(c, 1, spatial);
  sliding.dilation = c.exprs(4, spatial);
  return maximum_and_position(c[0],
                              Windows::sliding(c[0].shape(), last(c.shape(), spatial), sliding));
}

template <int spatial>
Values adaptive_max_pool(Call& c) {
  return maximum_and_position(c[0], adaptive(spatial, c[0].shape(), c.shape()).windows);
}

/// Writes each element of argument 0 to its position in an image of zeros.
Value unpool(Call& c, int spatial, Value position, std::optional<Op> combine) {
  const Value pooled = c[0];
  const int batch = c.rank() - spatial;
  const Expr pixels = numel(last(c.shape(), spatial));
  const Value zeros = constant(pooled, 0.0, joined(part(c.shape(), 0, batch), {pixels}));
  const IndexMap map{joined(part(axes_of(pooled.shape()), 0, batch), {index_operand(0, pixels)})};
  return reshape(c.builder().scatter(zeros, pooled, map, {position}, combine), c.shape());
}

template <int spatial, int positions>
Value max_pool_backward(Call& c) {
  return unpool(c, spatial, c.tensor(positions), Op::Add);
}

template <int spatial>
Value max_unpool(Call& c) {
  const Expr pixels = numel(last(c.shape(), spatial));
  return unpool(c, spatial, c.checked_index(c.tensor(1), pixels, ErrorKind::Runtime), std::nullopt);
}

/// That of im2col, whose kernel, dilation, padding and stride start at argument `first`.
Sliding column_sliding(Call& c, int first) {
  return {c.exprs(first, 2), c.exprs(first + 3, 2), c.exprs(first + 2, 2), c.exprs(first + 1, 2)};
}

Windows columns(const Sliding& sliding, const Shape& image) {
  Shape counts = last(image, 2);
  for (int i = 0; i < 2; ++i) {
    const Expr reach = sliding.dilation[i] * (sliding.kernel[i] - 1) + 1;
    counts[i] = floor_div(counts[i] + 2 * sliding.padding[i] - reach, sliding.stride[i]) + 1;
  }
  return Windows::sliding(image, counts, sliding);
}

Value swap_windows_and_taps(Value x) {
  return transpose(transpose(x, x.rank() - 4, x.rank() - 2), x.rank() - 3, x.rank() - 1);
}

Value im2col(Call& c) {
  const Value x = c.tensor(0);
  return reshape(swap_windows_and_taps(columns(column_sliding(c, 1), x.shape()).read(x)),
                 c.shape());
}

Value col2im(Call& c) {
  const Sliding sliding = column_sliding(c, 2);
  const Windows windows = columns(sliding, c.shape());
  const int batch = windows.batch_rank();
  const Shape shape = joined(joined(part(windows.shape, 0, batch), last(windows.shape, 2)),
                             part(windows.shape, batch, batch + 2));
  return sum_of_taps(swap_windows_and_taps(reshape(c[0], shape)), c.shape(), sliding);
}

}  // namespace

Lowerings pooling_ops() {
  return {
      {"avg_pool2d", average_pool<2>},
      {"avg_pool3d", average_pool<3>},
      {"avg_pool2d_backward", average_pool_backward<2>},
      {"avg_pool3d_backward", average_pool_backward<3>},
      {"_adaptive_avg_pool2d", adaptive_average_pool<2>},
      {"_adaptive_avg_pool3d", adaptive_average_pool<3>},
      {"_adaptive_avg_pool2d_backward", adaptive_average_pool_backward<2>},
      {"_adaptive_avg_pool3d_backward", adaptive_average_pool_backward<3>},
      {"max_pool2d_with_indices", max_pool<2>},
      {"max_pool3d_with_indices", max_pool<3>},
      {"max_pool2d_with_indices_backward", max_pool_backward<2, 7>},
      {"max_pool3d_with_indices_backward", max_pool_backward<3, 7>},
      {"adaptive_max_pool2d", adaptive_max_pool<2>},
      {"adaptive_max_pool3d", adaptive_max_pool<3>},
      {"adaptive_max_pool2d_backward", max_pool_backward<2, 2>},
      {"adaptive_max_pool3d_backward", max_pool_backward<3, 2>},
      {"max_unpool2d", max_unpool<2>},
      {"max_unpool3d", max_unpool<3>},
      {"im2col", im2col},
      {"col2im", col2im},
  };
}

}  // namespace braze::capture::aten
