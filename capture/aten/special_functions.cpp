#include <array>
#include <numbers>
#include <ranges>
#include <span>
#include <vector>

#include "capture/aten/lowering.h"

// Functions with long formulas. Those whose terms cancel are worked out in float64.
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

/// The lowest power comes first.
Value polynomial(Value x, std::span<const double> coefficients) {
  Value sum = constant(x, coefficients.back());
  for (const double coefficient : coefficients | std::views::reverse | std::views::drop(1))
    sum = apply(Op::Fma, {sum, x, coefficient});
  return sum;
}

/// erfinv(y) / y, to seven digits. It is smooth in w = -log(1 - y^2), which only passes 16 where y
/// is nearer to 1 than float32 can be. tools/scripts/fit_polynomials.py fits it.
Value erfinv_ratio(Value w, bool may_pass_16) {
  constexpr std::array kCentre{1.5014094,     0.24664028,     -0.0041776616,  -0.0012527236,
                               0.0002185709,  -4.9744167e-06, -3.5219332e-06, 4.684624e-07,
                               2.8046522e-08, -8.944159e-09};
  constexpr std::array kTail{2.832977,     1.0016752,    0.009434551,  -0.0076384065, 0.005762693,
                             -0.003625374, 0.0012992957, 6.000163e-05, -0.00016151354};
  constexpr std::array kFarTail{0.9799146, -0.19349195, -0.15236214, 1.0653759, -1.9787632,
                                5.0909204, -14.03335,   -2.4732566,  -470.448,  4740.119};
  const Value root = sqrt(w);
  const Value ratio = where(w < 5, polynomial(w - 2.5, kCentre), polynomial(root - 3, kTail));
  return may_pass_16 ? where(w > 16, root * polynomial(1 / root - 0.15, kFarTail), ratio)
                     : where(eq(w, kInfinity), w, ratio);
}

/// The x >= 0 whose erf is `head` and whose erfc is `tail`. The smaller of the two is the exact
/// one.
Value inverse_erf(Value head, Value tail) {
  const Value x = head * erfinv_ratio(-log(tail * (1 + head)), true);
  if (x.dtype() != DType::F64) return x;
  // One of Halley's steps triples the digits, unless the tail is a denormal that has fewer.
  const Value excess = where(head < 0.5, head - apply(Op::Erf, {x}), erfc(x) - tail);
  const Value growth = exp(square(x) / 2);
  const Value step = excess * growth * growth * (0.5 / inv_sqrtpi);
  return where(tail < 1e-318, x, x + step * (1 + x * step));
}

Value erfinv(Call& c) {
  const Value y = c[0];
  if (y.dtype() == DType::F32) return y * erfinv_ratio(-log((1 - y) * (1 + y)), false);
  return apply(Op::CopySign, {inverse_erf(abs(y), 1 - abs(y)), y});
}

Value normal_quantile(Call& c) {
  const Value p = c[0];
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
  const Value x = abs(c[0]);
  const bool is_double = x.dtype() == DType::F64;
  const double crossover = is_double ? 20 : 10;
  // A power series in x^2 / 16, whose coefficients float32 can hold, and an asymptotic one in 1 /
  // x.
  std::vector<double> powers{1};
  for (int k = 1; k <= (is_double ? 36 : 17); ++k)
    powers.push_back(powers.back() * 4 / (k * (k + order)));
  std::vector<double> inverses{1};
  for (int k = 1; k <= (is_double ? 20 : 10); ++k)
    inverses.push_back(inverses.back() * ((2 * k - 1) * (2 * k - 1) - 4 * order) / (8 * k));
  Value near = polynomial(square(x / 4), powers);
  if (order == 1) near = near * (x / 2);
  const Value far = polynomial(1 / x, inverses) * (inv_sqrtpi / sqrt2) / sqrt(x);
  // Eager's result overflows as soon as exp(x) does.
  const Value result =
      scaled ? where(x < crossover, near * exp(-x), far) : where(x < crossover, near, far * exp(x));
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
