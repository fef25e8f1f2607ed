#pragma once

// exp and the functions that are made from it.

#include "codegen_cpu/prelude/arithmetic.h"
#include "codegen_cpu/prelude/coefficients.h"

namespace bz {

constexpr f64 kLn2 = 0x1.62e42fefa39efp-1;
constexpr f64 kLog2E = 0x1.71547652b82fep0;

// Splits x into n ln(2) + r, with |r| <= ln(2) / 2. Returns r; `rounded` gets n + kRounder.
template <class T, int N>
BZ_INLINE Vec<T, N> reduce_by_ln2(Vec<T, N> x, Vec<T, N>& rounded) {
  rounded = fma(x, kLog2E, Format<T>::kRounder);
  const Vec<T, N> n = rounded - Format<T>::kRounder;
  return fma(n, -Format<T>::kLn2Low, fma(n, -Format<T>::kLn2High, x));
}

// x 2^n, where n is in the low bits of `exponent`, and x and the result are normal numbers.
template <class T, int N>
BZ_INLINE Vec<T, N> add_to_exponent(Vec<T, N> x, Vec<Unsigned<T>, N> exponent) {
  return reinterpret<T>(bits_of(x) + (exponent << Format<T>::kFractionBits));
}

// mantissa 2^n, where `rounded` is n + kRounder and n is x / unit, from limit_for_scale(). The
// result may be denormal. At -inf, which masks make common, no multiplication needs a microcode
// assist.
template <class T, int N>
BZ_INLINE Vec<T, N> scale(Vec<T, N> mantissa, Vec<T, N> rounded, Vec<T, N> x, f64 unit) {
  using F = Format<T>;
  if constexpr (kAvx512 && F::kSingle) {
    using Full = Native<f32, 16>;
    const auto nonzero = ~(x <= T(-(F::kBias + F::kFractionBits) * unit));
    const Full scaled = __builtin_ia32_scalefps512_mask(
        Full(repeat(mantissa, Indices<16>{})), Full(repeat(rounded - F::kRounder, Indices<16>{})),
        Full{}, mask_bits(repeat(nonzero, Indices<16>{})), /*current rounding*/ 4);
    return slice<N, 0>(Vec<T, 16>(scaled));
  } else {
    // Two factors, with half of the exponent each. At the lower limit both have the bits of 0.
    const auto both = bits_of(rounded) + 2 * F::kBias, half = both >> 1;
    return mantissa * reinterpret<T>(half << F::kFractionBits) *
           reinterpret<T>((both - half) << F::kFractionBits);
  }
}

// The instruction that scale() uses on AVX-512 needs only a sound mantissa.
template <class T, int N>
BZ_INLINE Vec<T, N> limit_for_scale(Vec<T, N> x, f64 unit) {
  if constexpr (kAvx512 && Format<T>::kSingle) return at_most(x, 200);
  return at_most(at_least(x, T(-2 * Format<T>::kBias * unit)), T((Format<T>::kBias + 2) * unit));
}

// (exp(r) - 1) / r, for a reduced r.
template <class T, int N>
BZ_INLINE Vec<T, N> exp_slope(Vec<T, N> r) {
  return fma(polynomial(r, Fit<T>::kExpm1), r, 1);
}

// Without kPrecise, f32 takes one instruction less and is one ULP worse.
template <bool kPrecise = false, class T, int N>
BZ_INLINE Vec<T, N> exp(Vec<T, N> x) {
  Vec<T, N> rounded, slope;
  const Vec<T, N> r = reduce_by_ln2(limit_for_scale(x, kLn2), rounded);
  if constexpr (!kPrecise && kAvx2 && Format<T>::kSingle) {
    slope = polynomial(r, Fit<T>::kExp);
  } else {
    slope = exp_slope(r);
  }
  return scale(fma(slope, r, 1), rounded, x, kLn2);
}

// exp(high + low), with the digits that their sum would lose. `low` is below 1.
template <class T, int N>
BZ_INLINE Vec<T, N> exp_of_sum(Vec<T, N> high, Vec<T, N> low) {
  const Vec<T, N> limited = limit_for_scale(high, kLn2);
  const Vec<T, N> rounded = fma(limited + low, kLog2E, Format<T>::kRounder);
  const Vec<T, N> n = rounded - Format<T>::kRounder;
  const Vec<T, N> large = fma(n, -Format<T>::kLn2High, limited);
  const Vec<T, N> small = fma(n, -Format<T>::kLn2Low, low);
  const Vec<T, N> r = large + small, lost = large - r + small, linear = 1 + r;
  const Vec<T, N> rest =
      fma(polynomial(r, Fit<T>::kExpm1), r * r, fma(lost, linear, 1 - linear + r));
  return scale(linear + rest, rounded, high, kLn2);
}

// For x <= 0, one power of two that is 2^64 too large covers all results, denormal ones too. The
// polynomial makes up for it.
template <class T, int N>
BZ_INLINE Vec<T, N> exp_below(Vec<T, N> x) {
  if constexpr (kAvx512 || !kAvx2 || !Format<T>::kSingle) {
    return exp(x);
  } else {
    constexpr int kBias = Format<T>::kBias + 64;
    constexpr T kRounder = Format<T>::kRounder + kBias, kScale = 0x1p-64;
    const Vec<T, N> limited = at_least(x, T(-kBias * kLn2));
    const Vec<T, N> rounded = fma(limited, kLog2E, kRounder), n = rounded - kRounder;
    const Vec<T, N> r = fma(n, -Format<T>::kLn2Low, fma(n, -Format<T>::kLn2High, limited));
    Vec<T, N> sum = Fit<T>::kExp[4] * kScale;
#pragma unroll
    for (int k = 3; k >= 0; --k) sum = fma(sum, r, Fit<T>::kExp[k] * kScale);
    return fma(sum, r, kScale) * reinterpret<T>(bits_of(rounded) << Format<T>::kFractionBits);
  }
}

template <class T, int N>
BZ_INLINE Vec<T, N> exp2(Vec<T, N> x) {
  const Vec<T, N> limited = limit_for_scale(x, 1), rounded = limited + Format<T>::kRounder;
  const Vec<T, N> r = (limited - (rounded - Format<T>::kRounder)) * T(kLn2);
  return scale(fma(exp_slope(r), r, 1), rounded, x, 1);
}

// factor (exp(x) - 1), where the factor is a signed power of two and no step leaves the normal
// range.
template <class T, int N>
BZ_INLINE Vec<T, N> scaled_expm1(Vec<T, N> x, f64 factor) {
  Vec<T, N> rounded;
  const Vec<T, N> r = reduce_by_ln2(x, rounded);
  const Vec<T, N> power = add_to_exponent(Vec<T, N>(factor), bits_of(rounded));
  return fma(fma(polynomial(r, Fit<T>::kExpm1), r * r, r), power, power - T(factor));
}

template <class T, int N>
BZ_INLINE Vec<T, N> expm1(Vec<T, N> x) {
  constexpr T kOverflow = (Format<T>::kBias + 1.25) * kLn2;
  const Vec<T, N> half = scaled_expm1(at_most(at_least(x, -40), kOverflow), 0.5);
  return where(abs(x) < T(0x1p-60), x, half + half);
}

// Eager's formula, so the result is 0 once exp(-x) overflows.
template <class T, int N>
BZ_INLINE Vec<T, N> sigmoid(Vec<T, N> x) {
  return 1 / (1 + exp<true>(-x));
}

template <class T, int N>
BZ_INLINE Vec<T, N> tanh(Vec<T, N> x) {
  const Vec<T, N> a = at_most(abs(x), 20), grown = scaled_expm1(a + a, 1);
  return copy_sign(grown / (grown + 2), x);
}

// table[index % 32], from two registers.
template <int N>
BZ_INLINE Vec<f32, N> look_up(const f32 (&table)[32], Vec<u32, N> index) {
  const auto* halves = reinterpret_cast<const Native<f32, 16>*>(table);
  const auto indices = Native<i32, 16>(repeat(index, Indices<16>{}));
  return slice<N, 0>(Vec<f32, 16>(__builtin_ia32_vpermi2varps512(halves[0], indices, halves[1])));
}

template <class T, int N>
BZ_INLINE Vec<T, N> erf(Vec<T, N> x) {
  if constexpr (kAvx512 && Format<T>::kSingle) {
    constexpr T kToEighths = Format<T>::kRounder / 8;
    const Vec<T, N> a = at_most(abs(x), 31.0 / 8), rounded = a + kToEighths;
    const Vec<T, N> offset = a - (rounded - kToEighths);
    Vec<T, N> sum = look_up(kErfPieces[4], bits_of(rounded));
#pragma unroll
    for (int k = 3; k >= 0; --k) sum = fma(sum, offset, look_up(kErfPieces[k], bits_of(rounded)));
    return copy_sign(sum, x);
  } else {
    const Vec<T, N> a = at_most(abs(x), Format<T>::kSingle ? 4 : 6);
    return copy_sign(scaled_expm1(-fma(polynomial(a, Fit<T>::kErf), a, a), -1), x);
  }
}

template <class T, int N>
BZ_INLINE Vec<T, N> normal_cdf(Vec<T, N> x) {
  if constexpr (kAvx512 || !Format<T>::kSingle) {
    return fma(erf(x * T(0x1.6a09e667f3bcdp-1)), 0.5, 0.5);
  } else {
    // The smaller tail is a power of two. At the lowest exponent, the bits of `power` are those of
    // 0.
    constexpr T kRounder = Format<T>::kRounder + Format<T>::kBias;
    const Vec<T, N> a = abs(x);
    const Vec<T, N> exponent =
        at_least(fma(polynomial(a, Fit<T>::kNormalTail), a, -1), -Format<T>::kBias);
    const Vec<T, N> rounded = exponent + kRounder, r = exponent - (rounded - kRounder);
    const Vec<T, N> power = reinterpret<T>(bits_of(rounded) << Format<T>::kFractionBits);
    const Vec<T, N> tail = fma(polynomial(r, Fit<T>::kExp2), r, 1) * power;
    return where(sign_bit_set(x), tail, 1 - tail);
  }
}

template <class T, int N>
BZ_INLINE Vec<T, N> erfc(Vec<T, N> x) {
  const Vec<T, N> a = at_most(abs(x), Format<T>::kSingle ? 10.5 : 27.5), high = upper_half(a);
  const Vec<T, N> inverse = 1 / (a + 3);
  const Vec<T, N> scaled = polynomial((a - 3) * inverse, Fit<T>::kErfc) * inverse;
  const Vec<T, N> tail = at_most(scaled * exp_of_sum(-high * high, (high - a) * (high + a)), 1);
  const Vec<T, N> result = where(x < 0, 2 - tail, tail);
  // Without fused multiply-adds, the polynomial loses too much at this end of its range.
  if constexpr (!kAvx2) return where(a < T(0.5), 1 - erf(x), result);
  return where(a < T(0x1p-60), Vec<T, N>(1), result);
}

// (exp(|x|) - 1) / 4 in f64, which is finite wherever sinh and cosh are.
template <class T, int N>
BZ_INLINE Vec<f64, N> quarter_expm1(Vec<T, N> x) {
  return scaled_expm1(convert<f64>(at_most(abs(x), 710.6)), 0.25);
}

template <class T, int N>
BZ_INLINE Vec<T, N> sinh(Vec<T, N> x) {
  const Vec<f64, N> quarter = quarter_expm1(x), half = quarter + quarter;
  return where(abs(x) < T(0x1p-30), x, copy_sign(convert<T>(half + quarter / (half + 0.5)), x));
}

template <class T, int N>
BZ_INLINE Vec<T, N> cosh(Vec<T, N> x) {
  const Vec<f64, N> half = fma(quarter_expm1(x), 2, 0.5);
  return convert<T>(half + 0.25 / half);
}

}  // namespace bz
