#pragma once

// The circular functions and their inverses.

#include "codegen_cpu/prelude/arithmetic.h"
#include "codegen_cpu/prelude/coefficients.h"

namespace bz {

constexpr f64 kPi = 0x1.921fb54442d18p1;

// x - turns pi / 2, for whole turns below 2^20.
template <class T, int N>
BZ_INLINE Vec<T, N> subtract_quarter_turns(Vec<T, N> x, Vec<T, N> turns) {
  if constexpr (sizeof(T) == 8) {
    // Parts of 33 bits, so that the products are exact without FMA.
    constexpr T kParts[] = {0x1.921fb544p+0, 0x1.0b4611a6p-34, 0x1.3198a2ep-69,
                            0x1.b839a252049c1p-104};
#pragma unroll
    for (const T part : kParts) x = fma(turns, -part, x);
    return x;
  } else if constexpr (kAvx2) {
    constexpr T kParts[] = {0x1.921fb6p+0, -0x1.777a5cp-25, -0x1.ee59dap-50};
#pragma unroll
    for (const T part : kParts) x = fma(turns, -part, x);
    return x;
  } else {
    return convert<T>(subtract_quarter_turns(convert<f64>(x), convert<f64>(turns)));
  }
}

// sin(a + shift pi / 2), for an `a` that is neither negative nor huge.
template <class T, int N>
BZ_INLINE Vec<T, N> shifted_sin(Vec<T, N> a, int shift) {
  const Vec<T, N> rounded = fma(a, 2 / kPi, Format<T>::kRounder);
  const Vec<T, N> r = subtract_quarter_turns(a, rounded - Format<T>::kRounder), z = r * r;
  const auto quadrant = bits_of(rounded) + shift;
  const Vec<T, N> value = where(quadrant & 1, fma(polynomial(z, Fit<T>::kCos), z, 1),
                                fma(polynomial(z, Fit<T>::kSin), z * r, r));
  return reinterpret<T>(bits_of(value) ^ quadrant >> 1 << (8 * sizeof(T) - 1));
}

// Replaces the results of arguments that are too large for shifted_sin.
template <class T, int N>
BZ_INLINE Vec<T, N> with_huge_angles(Vec<T, N> result, Vec<T, N> x, auto scalar_function) {
  const auto huge = abs(x) > (sizeof(T) == 4 ? 0x1p17f : 0x1p20f);
  if (any_lane(huge)) [[unlikely]] {
    return where(huge, per_lane(scalar_function, x), result);
  }
  return result;
}

template <class T, int N>
BZ_INLINE Vec<T, N> times_sign_of(Vec<T, N> x, Vec<T, N> value) {
  return reinterpret<T>(bits_of(value) ^ bits_of(x) ^ bits_of(abs(x)));
}

template <class T, int N>
BZ_INLINE Vec<T, N> sin(Vec<T, N> x) {
  return with_huge_angles(times_sign_of(x, shifted_sin(abs(x), 0)), x, BZ_LIBM(sin));
}

template <class T, int N>
BZ_INLINE Vec<T, N> cos(Vec<T, N> x) {
  return with_huge_angles(shifted_sin(abs(x), 1), x, BZ_LIBM(cos));
}

template <class T, int N>
BZ_INLINE Vec<T, N> tan(Vec<T, N> x) {
  const Vec<T, N> ratio = shifted_sin(abs(x), 0) / shifted_sin(abs(x), 1);
  return with_huge_angles(times_sign_of(x, ratio), x, BZ_LIBM(tan));
}

// atan2, precise enough for T.
template <class T, int N>
BZ_INLINE Vec<T, N> angle(Vec<f64, N> y, Vec<f64, N> x) {
  using V = Vec<f64, N>;
  const V rise = abs(y), run = abs(x);
  const auto steep = rise > run;
  // Two zeros or two infinities have no quotient.
  V small = where(rise == run, where(run == 0, run, 1), where(steep, run, rise));
  V large = where(rise == run, V(1), where(steep, rise, run));
  if constexpr (sizeof(T) == 4) {
    const V slope = small / large;
    V result = polynomial(slope * slope, Fit<f64>::kShortAtan) * slope;
    result = where(steep, kPi / 2 - result, result);
    return convert<f32>(copy_sign(where(sign_bit_set(x), kPi - result, result), y));
  } else {
    const V scale = where(large > 0x1p900, V(0.25), where(large < 0x1p-900, V(0x1p200), 1));
    small *= scale, large *= scale;
    // The angle is measured from the nearest multiple of pi / 4.
    const auto diagonal = small > large * 0.4142;
    const V t = where(diagonal, small - large, small) / where(diagonal, small + large, large);
    const V offset = fma(polynomial(t * t, Fit<f64>::kAtan), t * t * t, t);
    V eighths = where(diagonal, V(1), where(steep, V(2), 0));
    eighths = where(sign_bit_set(x), 4 - eighths, eighths);
    const V rest =
        fma(eighths, 0x1.1a62633145c07p-55, where(steep ^ sign_bit_set(x), -offset, offset));
    return copy_sign(fma(eighths, kPi / 4, rest), y);
  }
}

template <class T, int N>
BZ_INLINE Vec<T, N> atan2(Vec<T, N> y, Vec<T, N> x) {
  return angle<T>(convert<f64>(y), convert<f64>(x));
}

template <class T, int N>
BZ_INLINE Vec<T, N> atan(Vec<T, N> x) {
  return angle<T>(convert<f64>(x), Vec<f64, N>(1));
}

template <class T, int N>
BZ_INLINE Vec<T, N> asin(Vec<T, N> x) {
  const Vec<f64, N> sine = convert<f64>(x);
  return angle<T>(sine, sqrt((1 - sine) * (1 + sine)));
}

template <class T, int N>
BZ_INLINE Vec<T, N> acos(Vec<T, N> x) {
  const Vec<f64, N> cosine = convert<f64>(x);
  return angle<T>(sqrt((1 - cosine) * (1 + cosine)), cosine);
}

}  // namespace bz
