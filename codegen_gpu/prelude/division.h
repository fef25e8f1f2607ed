#pragma once

// Quotients that are rounded to integers, and their remainders.

#include "codegen_gpu/prelude/functions.h"

namespace bz {

// Floor division of indices, by a positive number.
BZ_INLINE i64 div(i64 a, i64 b) {
  const u64 divisor = max(b, 1);
  return a >= 0 ? i64(u64(a) / divisor) : ~i64(u64(~a) / divisor);
}

template <class T>
BZ_INLINE T quotient_to_zero(T a, T b) {
  if (b == 0) return 0;
  return kIsSigned<T> && b == T(-1) ? T(-Wrapping<T>(a)) : T(a / b);
}

template <class T>
BZ_INLINE T left_over(T a, T b) {
  if constexpr (kIsFloat<T>) {
    return BZ_MATH(fmod, a, b);
  } else {
    return b == 0 || (kIsSigned<T> && b == T(-1)) ? 0 : a % b;
  }
}

// Whether rounding the quotient toward zero, which left `rest`, has rounded it up.
template <class T>
BZ_INLINE bool rounded_up(T rest, T divisor) {
  return rest != 0 && (rest < 0) != (divisor < 0);
}

template <class T>
BZ_INLINE T modulo(T a, T b) {
  const T rest = left_over(a, b);
  return rounded_up(rest, b) ? T(rest + b) : rest;
}

template <class T>
BZ_INLINE T quotient_down(T a, T b) {
  const T rest = left_over(a, b);
  if constexpr (kIsFloat<T>) {
    if (b == 0) return a / b;
    const T quotient = (a - rest) / b - T(rounded_up(rest, b));
    if (quotient == 0) return BZ_MATH(copysign, quotient, a / b);
    const T whole = BZ_MATH(floor, quotient);
    return quotient - whole > T(0.5) ? whole + 1 : whole;
  } else {
    return quotient_to_zero(a, b) - T(rounded_up(rest, b));
  }
}

BZ_BINARY(div, T, div(a, b))
BZ_BINARY(trunc_divide, T, quotient_to_zero(a, b))
BZ_BINARY(floor_divide, T, quotient_down(a, b))
BZ_BINARY(fmod, T, left_over(a, b))
BZ_BINARY(remainder, T, modulo(a, b))

}  // namespace bz
