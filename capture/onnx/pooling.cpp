#include "capture/onnx/formulas.h"

namespace braze::capture::onnx {
namespace {

struct Pooling {
  explicit Pooling(Call& c, Value x)
      : window(c, x, kernel_of(c), c.flag("ceil_mode")),
        windows(Windows::sliding(x.shape(), window.counts, window.sliding)) {}

  static Shape kernel_of(Call& c) {
    const Integers kernel = c.attribute<Integers>("kernel_shape");
    for (const std::int64_t size : kernel)
      demand(size > 0 && size <= INT32_MAX, "its kernel_shape is malformed");
    return {kernel.begin(), kernel.end()};
  }

  [[nodiscard]] Value combine(Op op, Value x, Scalar fill = std::int64_t{0}) const {
    return x.builder->reduce(op, windows.read(x, fill), windows.tap_axes());
  }

  Window window;
  Windows windows;
};

Values max_pool(Call& c) {
  const Value x = c[0];
  const Pooling pooling(c, x);
  const Value best = pooling.combine(Op::Maximum, x, lowest(x.dtype()));
  refuse_if(c.flag("storage_order") && c.wants(1), "its indices are column-major");
  if (!c.wants(1)) return {best};
  const Windows& windows = pooling.windows;
  const Value taps = windows.read(x, lowest(x.dtype()));
  const Value flat =
      c.builder.index(linear_offset(axes_of(x.shape()), row_major_strides(x.shape())), x.shape());
  const Value is_best = eq(taps, placed_at(best, 0, taps.rank())) | is_nan(taps);
  return {best,
          c.builder.reduce(Op::Minimum, where(is_best, windows.read(flat, INT64_MAX), INT64_MAX),
                           windows.tap_axes())};
}

Value max_unpool(Call& c) {
  const Value x = c[0], index = cast(c[1], DType::I64);
  c.sizes.require_equal(index.shape(), x.shape());
  const Shape kernel = Pooling::kernel_of(c);
  const std::size_t spatial = kernel.size();
  demand(std::cmp_equal(spatial + 2, x.rank()), "its kernel does not fit its input");
  const Shape stride = window_setting(c, "strides", spatial, 1),
              pads = window_setting(c, "pads", 2 * spatial, 0);
  Shape shape = part(x.shape(), 0, 2);
  for (std::size_t k = 0; k < spatial; ++k) {
    const Expr size = x.size(static_cast<int>(k) + 2);
    shape.push_back((size - 1) * stride[k] + kernel[k] - pads[k] - pads[spatial + k]);
  }
  if (c.has(2)) shape = c.exprs(2);
  const auto is_size = [&](const Expr& size) { return c.sizes.is_at_most(0, size); };
  demand(shape.size() == spatial + 2 && std::ranges::all_of(shape, is_size),
         "its output's shape is malformed");
  const Value zeros = constant(x, 0.0, {numel(shape)});
  c.builder.require(is_within(index, zeros.size(0)), ErrorKind::Index,
                    "MaxUnpool: an index is out of range");
  return c.reshaped(is_empty(shape) ? zeros : scatter(zeros, 0, flatten(index), flatten(x)), shape);
}

Value average_pool(Call& c) {
  const Value x = c[0];
  const Pooling pooling(c, x);
  const auto& [kernel, stride, padding, dilation] = pooling.window.sliding;
  const bool counts_padding = c.flag("count_include_pad");
  Expr taps = 1;
  for (int k = 0; k < std::ssize(kernel); ++k) {
    const Expr start = pooling.windows.window(k) * stride[k] - padding[k];
    const Expr end = x.size(k + 2) + (counts_padding ? pooling.window.after[k] : 0);
    refuse_if(counts_padding && dilation[k] != 1 &&
                  !c.sizes.is_at_most((pooling.window.counts[k] - 1) * stride[k] - padding[k] +
                                          (kernel[k] - 1) * dilation[k] + 1,
                                      end),
              "ONNX and ONNX Runtime disagree on a dilated window that hangs over its padding");
    const Expr skipped = counts_padding ? 0 : max(ceil_div(-start, dilation[k]), 0);
    taps *= min(ceil_div(end - start, dilation[k]), kernel[k]) - skipped;
  }
  const Value sums = pooling.combine(Op::Add, x);
  return sums / cast(c.builder.index(taps, sums.shape()), x.dtype());
}

/// The p-norm of what `add_up` sums.
Value lp_norm(Call& c, const std::function<Value(Value)>& add_up) {
  const auto order = static_cast<double>(c.positive("p", 2));
  return power(add_up(power(abs(c[0]), order)), 1 / order);
}

Axes pixel_axes(Call& c) { return axis_range(checked_axis(1, c[0].rank()) + 1, c[0].rank()); }

}  // namespace

Lowerings pooling_ops() {
  return {
      {"MaxPool", max_pool},
      {"MaxUnpool", max_unpool},
      {"AveragePool", average_pool},
      {"LpPool",
       +[](Call& c) {
         return lp_norm(c, [&](Value x) { return Pooling(c, x).combine(Op::Add, x); });
       }},
      {"GlobalMaxPool", +[](Call& c) { return reduce(Op::Maximum, c[0], pixel_axes(c)); }},
      {"GlobalAveragePool", +[](Call& c) { return mean(c[0], pixel_axes(c)); }},
      {"GlobalLpPool",
       +[](Call& c) { return lp_norm(c, [&](Value x) { return sum(x, pixel_axes(c)); }); }},
  };
}

}  // namespace braze::capture::onnx
