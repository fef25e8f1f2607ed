#include <array>
#include <numbers>
#include <ranges>
#include <span>

#include "capture/aten/lowering.h"

// Functions with long formulas, which are worked out in float64 to keep their digits.
namespace braze::capture::aten {
namespace {

using std::numbers::inv_sqrtpi;
using std::numbers::pi;
using std::numbers::sqrt2;

Value precise(Call& c) { return cast(c[0], DType::F64); }
Value erfc(Value x) { return apply(Op::Erfc, {x}); }

/// exp(x^2) erfc(x), by its asymptotic series where the product would overflow.
Value scaled_erfc(Value x) {
  const Value ratio = -0.5 / square(x);
  Value series = constant(x, 1.0);
  for (int odd = 13; odd >= 1; odd -= 2) series = 1 + odd * ratio * series;
  return where(x > 25, series * inv_sqrtpi / x, exp(square(x)) * erfc(x));
}

/// The x >= 0 whose erf is `head` and whose erfc is `tail`. The smaller of the two is the exact
/// one.
Value inverse_erf(Value head, Value tail) {
  // Winitzki's approximation has three digits, and each of Newton's steps doubles them.
  constexpr double kA = 0.147;
  const Value logarithm = where(head < 0.5, log1p(-square(head)), log(tail * (1 + head)));
  const Value t = 2 / (pi * kA) + logarithm / 2;
  Value x = sqrt(at_least(sqrt(square(t) - logarithm / kA) - t, 0));
  for (int step = 0; step < 3; ++step) {
    const Value rest = erfc(x);
    const Value excess = where(head < 0.5, head - apply(Op::Erf, {x}), log(rest / tail) * rest);
    x = x + excess * exp(square(x)) / (2 * inv_sqrtpi);
  }
  return where(eq(tail, 0), kInfinity, x);
}

/// The lowest power comes first.
Value polynomial(Value x, std::span<const double> coefficients) {
  Value sum = constant(x, coefficients.back());
  for (const double coefficient : coefficients | std::views::reverse | std::views::drop(1))
    sum = apply(Op::Fma, {sum, x, coefficient});
  return sum;
}

/// erfinv(y) / y is smooth in the logarithm of 1 - y^2. tools/scripts/fit_polynomials.py fits it.
Value short_erfinv(Value y) {
  constexpr std::array kCentre{1.5014094,     0.24664028,     -0.0041776616,  -0.0012527236,
                               0.0002185709,  -4.9744167e-06, -3.5219332e-06, 4.684624e-07,
                               2.8046522e-08, -8.944159e-09};
  constexpr std::array kTail{2.832977,     1.0016752,    0.009434551,  -0.0076384065, 0.005762693,
                             -0.003625374, 0.0012992957, 6.000163e-05, -0.00016151354};
  const Value w = -log((1 - y) * (1 + y));
  const Value ratio = where(w < 5, polynomial(w - 2.5, kCentre), polynomial(sqrt(w) - 3, kTail));
  return y * where(eq(w, kInfinity), w, ratio);
}

Value erfinv(Call& c) {
  if (c[0].dtype() == DType::F32) return short_erfinv(c[0]);
  const Value y = precise(c);
  return apply(Op::CopySign, {inverse_erf(abs(y), 1 - abs(y)), y});
}

Value normal_quantile(Call& c) {
  const Value p = precise(c);
  return apply(Op::CopySign, {sqrt2 * inverse_erf(abs(2 * p - 1), 2 * minimum(p, 1 - p)), p - 0.5});
}

Value log_normal_cdf(Call& c) {
  const Value t = precise(c) / sqrt2;
  return where(t < -0.7, log(scaled_erfc(-t) / 2) - square(t), log1p(-erfc(t) / 2));
}

Value digamma(Call& c) {
  constexpr int kShift = 10;
  // The Bernoulli numbers B(2k) / 2k, from k = 7 down.
  constexpr std::array kSeries{1.0 / 12,  -691.0 / 32760, 1.0 / 132, -1.0 / 240,
                               1.0 / 252, -1.0 / 120,     1.0 / 12};
  const Value x = precise(c);
  const Value positive = where(x < 0, 1 - x, x);
  const Value large = positive + kShift;
  Value series = constant(x, 0.0);
  for (const double coefficient : kSeries) series = (series + coefficient) / square(large);
  Value result = log(large) - 0.5 / large - series;
  for (int k = 0; k < kShift; ++k) result = result - 1 / (k == 0 ? positive : positive + k);
  const Value phase = x - apply(Op::Round, {x});
  return where(x < 0, where(eq(phase, 0), kNan, result - pi / apply(Op::Tan, {pi * phase})),
               result);
}

/// The modified Bessel function of the first kind, of order 0 or 1, perhaps times exp(-|x|).
template <int order, bool scaled>
Value bessel_i(Call& c) {
  constexpr int kPowerTerms = 36;
  constexpr int kAsymptoticTerms = 20;
  constexpr double kCrossover = 20;
  const Value x = abs(precise(c));
  Value near = constant(x, 1.0);
  for (int k = kPowerTerms; k >= 1; --k) near = 1 + near * square(x) * (0.25 / (k * (k + order)));
  if (order == 1) near = near * x / 2;
  Value far = constant(x, 1.0);
  for (int k = kAsymptoticTerms; k >= 1; --k) {
    far = 1 + far * (1 / x) * (((2 * k - 1) * (2 * k - 1) - 4 * order) / (8.0 * k));
  }
  far = far * rsqrt(2 * pi * x);
  // Eager's result overflows as soon as this factor does.
  const Value growth = where(is_inf(exp(abs(c[0]))), kInfinity, exp(x));
  const Value result = scaled ? where(x < kCrossover, near * exp(-x), far)
                              : where(x < kCrossover, near, far * growth);
  return order == 0 ? result : where(c[0] < 0, -result, result);
}

Value entropy(Call& c) {
  const Value x = c[0];
  return where(x < 0, -kInfinity, where(eq(x, 0), 0, -x * log(x)));
}

}  // namespace

Lowerings special_function_ops() {
  return {
      {"erfinv", erfinv},
      {"special_erfcx", [](Call& c) { return scaled_erfc(precise(c)); }},
      {"special_ndtri", normal_quantile},
      {"special_log_ndtr", log_normal_cdf},
      {"special_entr", entropy},
      {"digamma", digamma},
      {"i0 special_modified_bessel_i0", bessel_i<0, false>},
      {"special_i1 special_modified_bessel_i1", bessel_i<1, false>},
      {"special_i0e", bessel_i<0, true>},
      {"special_i1e", bessel_i<1, true>},
  };
}

}  // namespace braze::capture::aten
