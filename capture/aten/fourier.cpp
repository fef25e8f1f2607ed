// The FFT is Cooley and Tukey's with a large radix, so that each of its few stages is one matmul.
// That takes more multiplications than small butterflies, but does them at a GEMM's speed.

#include <cmath>
#include <numbers>

#include "capture/aten/lowering.h"

namespace braze::capture::aten {
namespace {

constexpr std::int64_t kUsualRadix = 32;
constexpr std::int64_t kLargestRadix = 512;
/// The twiddle factors of one signal cost more than its transform.
constexpr std::int64_t kLongSignal = 4096;
constexpr std::int64_t kFewSignals = 8;

/// The length of the first stage: a divisor that leaves stages of about one size.
std::int64_t radix_of(std::int64_t length) {
  if (length <= kUsualRadix) return length;
  const double bits = std::log2(length);
  const double wanted = bits / std::ceil(bits / std::log2(kUsualRadix));
  const auto gap = [&](std::int64_t radix) { return std::abs(std::log2(radix) - wanted); };
  std::int64_t best = 1;
  for (std::int64_t radix = 2; radix <= kLargestRadix; ++radix) {
    if (length % radix == 0 && (best == 1 || gap(radix) <= gap(best))) best = radix;
  }
  refuse_if(best == 1, "the length has a large prime factor");
  return best;
}

/// Signals are [parts, length, signals], with only the real part or with both.
struct Transform {
  int sign;            ///< Of the exponent.
  int parts;           ///< Of the result.
  std::int64_t count;  ///< Of the frequencies that are wanted, from 0 on.

  /// e^(2 pi i sign j k / period) as a real matrix, for a shape of [part out, k, part in, j].
  [[nodiscard]] Value roots(Value like, const Shape& shape, std::int64_t period) const {
    const std::vector<Expr> at = axes_of(shape);
    // A quarter turn leads from one part to the other, and from the sine to the cosine.
    const Expr quarters = mod(4 * sign * at[1] * at[3] + (at[2] - at[0] + 1) * period, 4 * period);
    const Value halves = cast(like.builder->index(quarters, shape), DType::F64) / (2 * period);
    const Value sine = apply(Op::Sin, {halves * std::numbers::pi});
    return cast(where(eq(halves, 1), 0, sine), like.dtype());
  }

  [[nodiscard]] Value operator()(Value z) const {
    const std::int64_t length = z.size(1).constant_term();
    const Expr signals = z.size(2);
    const std::int64_t radix = radix_of(length);
    if (radix == length) {
      const Expr depth = z.size(0) * length;
      const Value matrix = roots(z, {parts, count, z.size(0), length}, length);
      return reshape(z.builder->matmul(reshape(matrix, {parts * count, depth}),
                                       reshape(z, {depth, signals})),
                     {parts, count, signals});
    }
    const std::int64_t rest = length / radix;
    const Value first = Transform{sign, 2, radix}(reshape(z, {z.size(0), radix, rest * signals}));
    const Value columns = permute(reshape(first, {2, radix, rest, signals}), {0, 2, 1, 3});
    const Value twiddles = roots(z, {2, rest, 2, radix}, length);
    const auto term = [&](int part) {
      return unsqueeze(select(twiddles, 2, part), 3) * select(columns, 0, part);
    };
    const Transform later{sign, parts, (count + radix - 1) / radix};
    const Value result = later(reshape(term(0) + term(1), {2, rest, radix * signals}));
    return slice(reshape(result, {parts, later.count * radix, signals}), 1, 0, count);
  }
};

/// The parts of argument 0, along a new first axis.
Value stacked(Call& c) {
  refuse_if(c.on_gpu(), "the vendor's library has FFTs");
  refuse_if(is_half(c.tensor(0).dtype()) || !is_float(c.tensor(0).dtype()) || c.axes(1).empty(),
            "it takes an axis of float32 or float64");
  const auto [real, imag] = c.as_complex(0, c.dtype());
  if (!c.placed(0).imag) return unsqueeze(real, 0);
  return c.builder().concat({unsqueeze(real, 0), unsqueeze(imag, 0)}, 0);
}

std::int64_t known_length(const Expr& length) {
  refuse_if(!length.is_constant() || length == 0, "the length is symbolic or 0");
  return length.constant_term();
}

/// Transforms one axis of stacked parts. `count` is by default its length.
Value along(Value z, int axis, int sign, int parts, const std::optional<Expr>& count = {}) {
  const std::int64_t length = known_length(z.size(axis + 1));
  z = transpose(z, 1, axis + 1);
  Shape shape = z.shape();
  const Expr signals = numel(part(shape, 2, z.rank()));
  refuse_if(length > kLongSignal && z.builder->hint(signals) < kFewSignals,
            "PyTorch's is faster for a few long signals");
  shape[0] = parts;
  shape[1] = count.value_or(length);
  const Transform transform{sign, parts, known_length(shape[1])};
  return transpose(reshape(transform(reshape(z, {z.size(0), length, signals})), shape), 1, axis + 1);
}

/// Argument 2 is 0 for no scale, 1 for the root of the signal's size, and 2 for that size.
Values scaled_parts(Call& c, Value z, const Shape& signal) {
  double size = 1;
  for (const int axis : c.axes(1)) size *= static_cast<double>(known_length(signal[axis]));
  z = z * std::pow(size, -0.5 * static_cast<double>(c.integer(2)));
  Values parts;
  for (int k = 0; z.size(0) != k; ++k) parts.push_back(select(z, 0, k));
  return parts;
}

Values complex_to_complex(Call& c) {
  Value z = stacked(c);
  for (const int axis : c.axes(1)) z = along(z, axis, c.flag(3) ? -1 : 1, 2);
  return scaled_parts(c, z, c.shape());
}

Values real_to_complex(Call& c) {
  Value z = stacked(c);
  Axes axes = c.axes(1);
  const int last = axes.back();
  axes.pop_back();
  const Expr length = z.size(last + 1);
  z = along(z, last, -1, 2, c.shape()[last]);
  // The frequencies that are their own mirror images are real. Rounding would flip their angles.
  const std::vector<Expr> at = axes_of(z.shape());
  const Value mirror_gap = c.builder().index(mod(2 * at[last + 1], length) + 1 - at[0], z.shape());
  z = where(eq(mirror_gap, 0), 0, z);
  for (const int axis : axes) z = along(z, axis, -1, 2);
  return scaled_parts(c, z, c.tensor(0).shape());
}

Values complex_to_real(Call& c) {
  Value z = stacked(c);
  Axes axes = c.axes(1);
  const int last = axes.back();
  axes.pop_back();
  for (const int axis : axes) z = along(z, axis, 1, 2);
  const std::int64_t length = known_length(c.shape()[last]);
  refuse_if(!provably_le(length / 2 + 1, z.size(last + 1)), "there are too few frequencies");
  // The upper frequencies are the conjugates of the lower. The imaginary part of one that is its
  // own mirror image does not count, even if it is NaN.
  const Shape shape = with_extent(z.shape(), last + 1, length);
  const std::vector<Expr> at = axes_of(shape);
  const Expr& k = at[last + 1];
  z = reindex(z, shape, {with_extent(at, last + 1, min(k, length - k)), {mod(2 * k, length) - at[0]}});
  z = where(c.builder().index(at[0] * (2 * k - length), shape) > 0, -z, z);
  return scaled_parts(c, along(z, last, 1, 1), c.shape());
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
