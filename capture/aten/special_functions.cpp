#include <array>
#include <numbers>
#include <ranges>
#include <span>
#include <vector>

#include "capture/aten/erfinv_coefficients.h"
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

/// The lowest power comes first. A long one is done as its even and its odd terms, whose chains of
/// multiply-adds overlap.
Value polynomial(Value x, std::span<const double> coefficients) {
  constexpr std::size_t kLongestChain = 12;
  if (coefficients.size() > kLongestChain) {
    std::array<std::vector<double>, 2> halves;
    for (std::size_t k = 0; k < coefficients.size(); ++k) halves[k % 2].push_back(coefficients[k]);
    return apply(Op::Fma, {polynomial(square(x), halves[1]), x, polynomial(square(x), halves[0])});
  }
  Value sum = constant(x, coefficients.back());
  for (const double coefficient : coefficients | std::views::reverse | std::views::drop(1))
    sum = apply(Op::Fma, {sum, x, coefficient});
  return sum;
}

/// The x >= 0 whose erf is `head` and whose erfc is `tail`. The smaller of the two is the exact
/// one. A tail that is the difference from 1 of a float32 is never far.
Value inverse_erf(Value head, Value tail, bool may_be_far) {
  const ErfinvFit fit = erfinv_fit(head.dtype() == DType::F64);
  const Value w = -log(tail * (1 + head));
  const Value root = sqrt(may_be_far ? where(w > 16, w - tail / 2, w) : w);
  const Value x =
      head * where(w < 5, polynomial(w - 2.5, fit.centre), polynomial(root - 3, fit.tail));
  return may_be_far ? where(w > 16, root * polynomial(1 / sqrt(root) - 11.0 / 32, fit.far_tail), x)
                    : where(eq(w, kInfinity), w, x);
}

Value erfinv(Call& c) {
  const Value y = c[0];
  return apply(Op::CopySign, {inverse_erf(abs(y), 1 - abs(y), y.dtype() == DType::F64), y});
}

Value normal_quantile(Call& c) {
  const Value p = c[0];
  const Value x = inverse_erf(abs(2 * p - 1), 2 * minimum(p, 1 - p), true);
  return apply(Op::CopySign, {sqrt2 * x, p - 0.5});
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
