#pragma once

// log and the functions that are made from it.

#include "codegen_cpu/prelude/exponential.h"

namespace bz {

// Splits a positive x into 2^exponent (1 + f), with 1 + f between sqrt(1/2) and sqrt(2). Returns f.
template <class T, int N>
BZ_INLINE Vec<T, N> split_exponent(Vec<T, N> x, Vec<T, N>& exponent) {
  using F = Format<T>;
  using Bits = Unsigned<T>;
  constexpr Bits kUnit = Bits{1} << F::kFractionBits;
  constexpr Bits kLowest = __builtin_bit_cast(Bits, T(0.70710678118654752));
  const auto denormal = x < __builtin_bit_cast(T, kUnit);
  const auto bits = bits_of(where(denormal, x * T(kUnit), x)) + (F::kBias * kUnit - kLowest);
  const auto biased = bits >> F::kFractionBits | __builtin_bit_cast(Bits, F::kRounder);
  const Vec<T, N> bias = F::kRounder + F::kBias;
  exponent = reinterpret<T>(biased) - where(denormal, bias + F::kFractionBits, bias);
  return reinterpret<T>((bits & (kUnit - 1)) + kLowest) - 1;
}

// `result` where x is positive and finite, and the logarithm of x elsewhere.
template <class R, class T, int N>
BZ_INLINE Vec<R, N> with_log_limits(Vec<R, N> result, Vec<T, N> x) {
  const Vec<T, N> limit = where(x == 0, Vec<T, N>(-kInfinity), where(x >= 0, x, kNan));
  return where((x > 0) & (x < kInfinity), result, convert<R>(limit));
}

// log(x) + small, with one rounding of the sum.
template <class T, int N>
BZ_INLINE Vec<T, N> log_plus(Vec<T, N> x, Operand<T, N> small) {
  Vec<T, N> exponent;
  const Vec<T, N> f = split_exponent(x, exponent);
  Vec<T, N> tail = fma(exponent, Format<T>::kLn2Low, small);
  if constexpr (Format<T>::kSingle) {
    tail = fma(polynomial(f, Fit<T>::kLog1p), f * f, tail);
  } else {
    // log(1 + f) is 2 atanh(s), and 2 s is f - h + s h.
    const Vec<T, N> s = f / (f + 2), z = s * s, h = f * f * 0.5;
    tail = fma(s, fma(polynomial(z, Fit<T>::kAtanh), z, h), tail) - h;
  }
  return with_log_limits(fma(exponent, Format<T>::kLn2High, f + tail), x);
}

template <class T, int N>
BZ_INLINE Vec<T, N> log(Vec<T, N> x) {
  return log_plus(x, -0.0);
}

template <class T, int N>
BZ_INLINE Vec<T, N> log1p(Vec<T, N> x) {
  const Vec<T, N> sum = x + 1, lost = x - (sum - 1);
  return where(x == 0, x, log_plus(sum, lost / sum));
}

template <class T, int N>
BZ_INLINE Vec<T, N> log_add_exp(Vec<T, N> a, Vec<T, N> b) {
  // Equal infinities have no difference.
  const Vec<T, N> gap = where(a != b, abs(a - b), 0);
  return at_least(a, b) + log1p(exp<true>(-gap));
}

// The spare bits make results exact where f32 can hold them, such as log10(1000) and pow(10, 3).
template <int N>
BZ_INLINE Vec<f64, N> wide_log2(Vec<f32, N> x) {
  Vec<f32, N> exponent;
  const Vec<f64, N> f = convert<f64>(split_exponent(x, exponent));
  return fma(polynomial(f, Fit<f64>::kShortLog2), f, convert<f64>(with_log_limits(exponent, x)));
}

// The same for f64: log(x) as the result plus `low`, to about 64 bits. x is positive and finite.
template <int N>
BZ_INLINE Vec<f64, N> wide_log(Vec<f64, N> x, Vec<f64, N>& low) {
  using V = Vec<f64, N>;
  constexpr f64 kTwoThirds = 0x1.5555555555555p-1, kTwoThirdsLow = 0x1.5555555555555p-55;
  V exponent;
  const V f = split_exponent(x, exponent), divisor = f + 2, inverse = 1 / divisor;
  // log(1 + f) is 2 s + 2 s^3 / 3 + ..., of which the first two terms need more than f64.
  const V s = f * inverse, back = s * divisor;
  const V s_low = (f - back - product_error(s, divisor, back) - s * (f - (divisor - 2))) * inverse;
  const V z = s * s, cube = s * z, second = cube * kTwoThirds;
  const V cube_low = fma(s, product_error(s, s, z), product_error(s, z, cube));
  V rest =
      fma(cube_low, kTwoThirds, fma(cube, kTwoThirdsLow, product_error(cube, kTwoThirds, second)));
  rest = fma(s_low + s_low, fma(z, z, z + 1), rest);
  rest =
      fma(polynomial(z, Fit<f64>::kAtanhTail), cube * z, fma(exponent, Format<f64>::kLn2Low, rest));
  const V whole = exponent * Format<f64>::kLn2High, first = whole + (s + s), both = first + second;
  rest += (whole - first + (s + s)) + (first - both + second);
  const V high = both + rest;
  low = both - high + rest;
  return high;
}

// log(x) times a constant that is given in two parts.
template <int N>
BZ_INLINE Vec<f64, N> scaled_log(Vec<f64, N> x, f64 factor, f64 factor_low) {
  Vec<f64, N> low;
  const Vec<f64, N> high = wide_log(x, low), product = high * factor;
  return with_log_limits(
      product + fma(low, factor, fma(high, factor_low, product_error(high, factor, product))), x);
}

template <class T, int N>
BZ_INLINE Vec<T, N> log2(Vec<T, N> x) {
  if constexpr (sizeof(T) == 8) {
    return scaled_log(x, kLog2E, 0x1.777d0ffda0d24p-56);
  } else {
    return convert<T>(wide_log2(x));
  }
}

template <class T, int N>
BZ_INLINE Vec<T, N> log10(Vec<T, N> x) {
  if constexpr (sizeof(T) == 8) {
    return scaled_log(x, 0x1.bcb7b1526e50ep-2, 0x1.95355baaafad3p-57);
  } else {
    return convert<T>(wide_log2(x) * 0.30102999566398120);
  }
}

template <class T, int N>
BZ_INLINE Vec<T, N> integer_pow(Vec<T, N> base, Vec<T, N> exponent) {
  // A negative power is 0, unless the base is 1 or -1. Then only the exponent's parity counts.
  Vec<T, N> result = where((exponent >= 0) | (abs(base) == 1), Vec<T, N>(1), 0);
  for (auto rest = where(exponent < 0, exponent & 1, exponent); any_lane(rest); rest >>= 1) {
    result = where(rest & 1, result * base, result);
    base *= base;
  }
  return result;
}

// These two take an x that is not negative.
template <int N>
BZ_INLINE Vec<f32, N> positive_pow(Vec<f32, N> x, Vec<f32, N> y) {
  const Vec<f64, N> z = at_most(at_least(wide_log2(x) * convert<f64>(y), -200), 200);
  const Vec<f64, N> rounded = z + Format<f64>::kRounder, r = z - (rounded - Format<f64>::kRounder);
  const Vec<f64, N> power = add_to_exponent(Vec<f64, N>(1), bits_of(rounded));
  return convert<f32>(fma(polynomial(r, Fit<f64>::kShortExp2), r, 1) * power);
}

template <int N>
BZ_INLINE Vec<f64, N> positive_pow(Vec<f64, N> x, Vec<f64, N> y) {
  Vec<f64, N> low;
  const Vec<f64, N> high = with_log_limits(wide_log(x, low), x), product = high * y;
  return exp_of_sum(product,
                    where(abs(product) < 800, fma(low, y, product_error(high, y, product)), 0));
}

template <class T, int N>
BZ_INLINE Vec<T, N> pow(Vec<T, N> x, Vec<T, N> y) {
  if constexpr (!kIsFloat<T>) {
    return integer_pow(x, y);
  } else {
    Vec<T, N> result = positive_pow(abs(x), y);
    result = where((y != 0) & (x != 1) & ((x != -1) | is_nan(y)), result, 1);
    const auto whole = trunc(y) == y, odd = whole & (trunc(y * T(0.5)) != y * T(0.5));
    result = where(odd, copy_sign(result, x), result);
    return where(whole | ~((x < 0) & (x > -kInfinity)), result, kNan);
  }
}

// log(1 + excess), which is log(2 a) for a large `a`, whose square may overflow.
template <int N>
BZ_INLINE Vec<f64, N> hyperbolic_angle(Vec<f64, N> a, Vec<f64, N> excess) {
  const auto is_large = a > 0x1p28;
  return log1p(where(is_large, a - 1, excess)) + where(is_large, Vec<f64, N>(kLn2), 0);
}

template <class T, int N>
BZ_INLINE Vec<T, N> asinh(Vec<T, N> x) {
  const Vec<f64, N> a = convert<f64>(abs(x));
  if constexpr (sizeof(T) == 8) {
    return copy_sign(hyperbolic_angle(a, a + a * a / (1 + sqrt(fma(a, a, 1)))), x);
  } else {
    return where(abs(x) < 0x1p-12f, x, copy_sign(convert<T>(log(a + sqrt(fma(a, a, 1)))), x));
  }
}

template <class T, int N>
BZ_INLINE Vec<T, N> acosh(Vec<T, N> x) {
  const Vec<f64, N> a = convert<f64>(x), t = a - 1;
  if constexpr (sizeof(T) == 8) {
    return where(x >= 1, hyperbolic_angle(a, t + sqrt(fma(t, t, t + t))), kNan);
  } else {
    return where(x >= 1, convert<T>(log(a + sqrt(fma(a, a, -1)))), kNan);
  }
}

template <class T, int N>
BZ_INLINE Vec<T, N> atanh(Vec<T, N> x) {
  const Vec<T, N> a = abs(x), twice = a + a;
  // The first form adds a small correction to an exact term.
  const Vec<T, N> quotient = where(a < T(0.5), twice * a, twice) / (1 - a);
  return copy_sign(log1p(where(a < T(0.5), twice + quotient, quotient)) * T(0.5), x);
}

}  // namespace bz
