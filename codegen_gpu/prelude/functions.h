#pragma once

// The ops that come from the device's math library.

#include "codegen_gpu/prelude/arithmetic.h"

// The library's function `name`, for the float type T.
#define BZ_MATH(name, ...) (sizeof(T) == 4 ? T(::name##f(__VA_ARGS__)) : T(::name(__VA_ARGS__)))

#define BZ_UNARY(name, value)               \
  template <class T, int N>                 \
  BZ_INLINE Vec<T, N> name(Vec<T, N> v) {   \
    BZ_UNROLL for (int i = 0; i < N; ++i) { \
      const T x = v[i];                     \
      v[i] = value;                         \
    }                                       \
    return v;                               \
  }
#define BZ_LIBRARY(name) BZ_UNARY(name, BZ_MATH(name, x))

namespace bz {

// clang-format off
BZ_LIBRARY(floor) BZ_LIBRARY(ceil) BZ_LIBRARY(trunc) BZ_LIBRARY(sqrt)
BZ_LIBRARY(exp) BZ_LIBRARY(exp2) BZ_LIBRARY(expm1)
BZ_LIBRARY(log) BZ_LIBRARY(log2) BZ_LIBRARY(log10) BZ_LIBRARY(log1p)
BZ_LIBRARY(erf) BZ_LIBRARY(erfc) BZ_LIBRARY(lgamma)
BZ_LIBRARY(sin) BZ_LIBRARY(cos) BZ_LIBRARY(tan) BZ_LIBRARY(asin) BZ_LIBRARY(acos) BZ_LIBRARY(atan)
BZ_LIBRARY(sinh) BZ_LIBRARY(cosh) BZ_LIBRARY(tanh)
BZ_LIBRARY(asinh) BZ_LIBRARY(acosh) BZ_LIBRARY(atanh)
BZ_UNARY(round, BZ_MATH(rint, x))
BZ_UNARY(exp_below, BZ_MATH(exp, x))
BZ_UNARY(sigmoid, 1 / (1 + BZ_MATH(exp, -x)))
BZ_UNARY(normal_cdf, T(0.5) * (1 + BZ_MATH(erf, x * T(0.70710678118654752))))

template <class T>
BZ_INLINE T power(T base, T exponent) {
  // clang-format on
  if constexpr (kIsFloat<T>) {
    return BZ_MATH(pow, base, exponent);
  } else {
    // A negative power is 0, unless the base is 1 or -1. Then only the exponent's parity counts.
    if (exponent < 0) return base == 1 || base == T(-1) ? (exponent & 1 ? base : 1) : 0;
    Wrapping<T> result = 1;
    for (Wrapping<T> factor = base; exponent != 0; exponent >>= 1, factor *= factor) {
      if (exponent & 1) result *= factor;
    }
    return T(result);
  }
}

template <class T>
BZ_INLINE T log_of_sum(T a, T b) {
  // Equal infinities have no difference.
  const T gap = a != b ? BZ_MATH(fabs, a - b) : 0;
  return larger(a, b) + BZ_MATH(log1p, BZ_MATH(exp, -gap));
}

BZ_BINARY(pow, T, power(a, b))
BZ_BINARY(log_add_exp, T, log_of_sum(a, b))
BZ_BINARY(copy_sign, T, BZ_MATH(copysign, a, b))
BZ_BINARY(next_after, T, BZ_MATH(nextafter, a, b))
BZ_BINARY(hypot, T, BZ_MATH(hypot, a, b))
BZ_BINARY(atan2, T, BZ_MATH(atan2, a, b))

}  // namespace bz
