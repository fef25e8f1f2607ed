#include <cmath>

#include "capture/aten/lowering.h"

namespace braze::capture::aten {
namespace {

// The kernel does a prime factor in quadratic time, and has a signal in each lane of a vector.
constexpr std::int64_t kLargestPrime = 128;
constexpr std::int64_t kLongestSignal = 1 << 16;
constexpr std::int64_t kLongSignal = 4096;
constexpr std::int64_t kFewSignals = 8;

void refuse_if_slow(const Expr& length, std::int64_t signals) {
  refuse_if(!length.is_constant() || length == 0, "the length is symbolic or 0");
  std::int64_t rest = length.constant_term();
  refuse_if(rest > (signals < kFewSignals ? kLongSignal : kLongestSignal),
            "PyTorch's is faster for so long a signal");
  for (std::int64_t factor = 2; factor <= kLargestPrime; ++factor) {
    while (rest % factor == 0) rest /= factor;
  }
  refuse_if(rest > 1, "PyTorch's is faster for a length with a large prime factor");
}

/// A complex tensor has an axis for its parts after its `rank` own. The result has `count`
/// elements along `axis`.
Value transform(Value x, int rank, int axis, bool inverse, const Expr& count,
                bool is_real = false) {
  x = transpose(x, axis, rank - 1);
  const Shape batch = part(x.shape(), 0, rank - 1);
  const Expr rows = numel(batch);
  refuse_if_slow(inverse ? count : x.size(rank - 1), x.builder->hint(rows));
  refuse_if(!count.is_constant() || !x.size(rank - 1).is_constant(), "the length is symbolic");
  const Shape row = is_real ? Shape{count} : Shape{count, 2};
  x = x.builder->add(node::Fft{inverse},
                     {reshape(x, joined({rows}, part(x.shape(), rank - 1, x.rank())))},
                     {x.dtype(), joined({rows}, row)});
  return transpose(reshape(x, joined(batch, row)), axis, rank - 1);
}

Value signals(Call& c) {
  refuse_if(c.on_gpu(), "the vendor's library has FFTs");
  refuse_if(is_half(c.tensor(0).dtype()) || !is_float(c.tensor(0).dtype()) || c.axes(1).empty(),
            "it takes an axis of float32 or float64");
  return c.placed(0).imag ? to_pairs(c.as_complex(0, c.dtype())) : c[0];
}

/// Argument 2 is 0 for no scale, 1 for the root of a signal's size, and 2 for that size.
Values scaled(Call& c, Value x, const Shape& signal) {
  double size = 1;
  for (const int axis : c.axes(1)) size *= static_cast<double>(signal[axis].constant_term());
  x = x * std::pow(size, -0.5 * static_cast<double>(c.integer(2)));
  if (!c.result().is_complex) return {x};
  const auto [real, imag] = from_pairs(x);
  return {real, imag};
}

Values complex_to_complex(Call& c) {
  Value x = signals(c);
  for (const int axis : c.axes(1)) x = transform(x, c.rank(), axis, !c.flag(3), x.size(axis));
  return scaled(c, x, c.shape());
}

Values real_to_complex(Call& c) {
  Value x = signals(c);
  if (!c.flag(3)) x = to_pairs({x, constant(x, 0.0, x.shape())});
  const Axes axes = c.axes(1);
  for (const int axis : Axes(axes.rbegin(), axes.rend()))
    x = transform(x, c.rank(), axis, false, c.shape()[axis]);
  return scaled(c, x, c.tensor(0).shape());
}

Values complex_to_real(Call& c) {
  Value x = signals(c);
  const int last = c.axes(1).back();
  const Expr frequencies = floor_div(c.shape()[last], 2) + 1;
  refuse_if(!provably_le(frequencies, x.size(last)), "there are too few frequencies");
  x = slice(x, last, 0, frequencies);
  for (const int axis : c.axes(1))
    x = transform(x, c.rank(), axis, true, c.shape()[axis], axis == last);
  return scaled(c, x, c.shape());
}

}  // namespace

Lowerings fourier_ops() {
  return {
      {"_fft_c2c", complex_to_complex},
      {"_fft_r2c", real_to_complex},
      {"_fft_c2r", complex_to_real},
  };
}

}  // namespace braze::capture::aten
