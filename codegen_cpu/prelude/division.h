#pragma once

// Quotients that are rounded to integers, and their remainders.

#include "codegen_cpu/prelude/arithmetic.h"

namespace bz {

// Floor division of indices, by a positive number. ~(~a / b) rounds a negative a down.
BZ_INLINE i64 div(i64 a, i64 b) {
  const i64 sign = a >> 63;
  return i64(u64(a ^ sign) / u64(max(b, 1))) ^ sign;
}

template <int N>
BZ_INLINE Vec<i64, N> div(Vec<i64, N> a, Vec<i64, N> b) {
  const Vec<i64, N> sign = a >> 63;
  return reinterpret<i64>(bits_of(a ^ sign) / bits_of(at_least(b, 1))) ^ sign;
}

template <class T, int N>
BZ_INLINE Vec<T, N> trunc_divide(Vec<T, N> a, Vec<T, N> b) {
  auto traps = b == 0;
  if constexpr (__is_signed(T)) traps |= b == -1;
  const Vec<T, N> divisor = where(traps, Vec<T, N>(1), b);
  Vec<T, N> quotient;
  // x86 has no vector division of integers, but floats of twice the width divide them exactly.
  if (N == 1 || sizeof(T) == 8 || __builtin_constant_p(b[0])) {
    quotient = a / divisor;
  } else {
    using Float = __type_pack_element<(sizeof(T) > 2), f32, f64>;
    quotient = convert<T>(convert<Float>(a) / convert<Float>(divisor));
  }
  return where(traps, b & -a, quotient);
}

template <class T, int N>
BZ_INLINE Vec<T, N> fmod(Vec<T, N> a, Vec<T, N> b) {
  if constexpr (!kIsFloat<T>) {
    return where(b != 0, a - trunc_divide(a, b) * b, 0);
  } else if constexpr (sizeof(T) == 8) {
    if (!kAvx2 || any_lane(~((abs(a) < abs(b) * 0x1p50) & (abs(b) < kInfinity))))
      return per_lane(BZ_LIBM(fmod), a, b);
    // A quotient that was rounded up to a whole number leaves a negative rest.
    const Vec<T, N> rest = fma(trunc(abs(a / b)), -abs(b), abs(a));
    return copy_sign(where(rest < 0, rest + abs(b), rest), a);
  } else {
    // Each step is exact in f64 while the quotient has at most 28 bits.
    if (any_lane(~((abs(a) < abs(b) * 0x1p28f) & (abs(b) < kInfinity)))) [[unlikely]] {
      return per_lane(BZ_LIBM(fmod), a, b);
    }
    const Vec<f64, N> x = convert<f64>(a), y = convert<f64>(b);
    return copy_sign(convert<T>(fma(trunc(x / y), -y, x)), a);
  }
}

// Where rounding the quotient toward zero, which left `rest`, has rounded it up.
template <class T, int N>
BZ_INLINE auto rounded_up(Vec<T, N> rest, Vec<T, N> divisor) {
  return (rest != 0) & ((rest < 0) ^ (divisor < 0));
}

template <class T, int N>
BZ_INLINE Vec<T, N> remainder(Vec<T, N> a, Vec<T, N> b) {
  const Vec<T, N> rest = fmod(a, b);
  return where(rounded_up(rest, b), rest + b, rest);
}

template <class T, int N>
BZ_INLINE Vec<T, N> floor_divide(Vec<T, N> a, Vec<T, N> b) {
  const Vec<T, N> rest = fmod(a, b);
  if constexpr (kIsFloat<T>) {
    Vec<T, N> quotient = (a - rest) / b;
    quotient = where(rounded_up(rest, b), quotient - 1, quotient);
    Vec<T, N> whole = floor(quotient);
    whole = where(quotient - whole > T(0.5), whole + 1, whole);
    whole = where(quotient == 0, copy_sign(quotient, a / b), whole);
    return where(b == 0, a / b, whole);
  } else {
    const Vec<T, N> quotient = trunc_divide(a, b);
    return where(rounded_up(rest, b), quotient - 1, quotient);
  }
}

}  // namespace bz
