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

template <class T, int N>
BZ_INLINE Vec<T, N> log2(Vec<T, N> x) {
  if constexpr (sizeof(T) == 8) {
    return per_lane(BZ_LIBM(log2), x);
  } else {
    return convert<T>(wide_log2(x));
  }
}

template <class T, int N>
BZ_INLINE Vec<T, N> log10(Vec<T, N> x) {
  if constexpr (sizeof(T) == 8) {
    return per_lane(BZ_LIBM(log10), x);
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

template <class T, int N>
BZ_INLINE Vec<T, N> pow(Vec<T, N> x, Vec<T, N> y) {
  if constexpr (!kIsFloat<T>) {
    return integer_pow(x, y);
  } else if constexpr (sizeof(T) == 8) {
    return per_lane(BZ_LIBM(pow), x, y);
  } else {
    const Vec<f64, N> z = at_most(at_least(wide_log2(abs(x)) * convert<f64>(y), -200), 200);
    const Vec<f64, N> rounded = z + Format<f64>::kRounder,
                      r = z - (rounded - Format<f64>::kRounder);
    const Vec<f64, N> power = add_to_exponent(Vec<f64, N>(1), bits_of(rounded));
    Vec<T, N> result = convert<T>(fma(polynomial(r, Fit<f64>::kShortExp2), r, 1) * power);
    result = where((y != 0) & (x != 1) & ((x != -1) | is_nan(y)), result, 1);
    const auto whole = trunc(y) == y, odd = whole & (trunc(y * 0.5f) != y * 0.5f);
    result = where(odd, copy_sign(result, x), result);
    return where(whole | ~((x < 0) & (x > -kInfinity)), result, kNan);
  }
}

template <class T, int N>
BZ_INLINE Vec<T, N> asinh(Vec<T, N> x) {
  if constexpr (sizeof(T) == 8) {
    return per_lane(BZ_LIBM(asinh), x);
  } else {
    const Vec<f64, N> a = convert<f64>(abs(x));
    return where(abs(x) < 0x1p-12f, x, copy_sign(convert<T>(log(a + sqrt(fma(a, a, 1)))), x));
  }
}

template <class T, int N>
BZ_INLINE Vec<T, N> acosh(Vec<T, N> x) {
  if constexpr (sizeof(T) == 8) {
    return per_lane(BZ_LIBM(acosh), x);
  } else {
    const Vec<f64, N> a = convert<f64>(x);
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
