#pragma once

// The ops that are exact or correctly rounded, but for integer division and its kin.

#include "codegen_cpu/prelude/vector.h"

namespace bz {

constexpr f32 kInfinity = __builtin_inff();
constexpr f32 kNan = __builtin_nanf("");

#define BZ_OPERATOR(name, op)                          \
  template <class T, int N>                            \
  BZ_INLINE Vec<T, N> name(Vec<T, N> a, Vec<T, N> b) { \
    return a op b;                                     \
  }
BZ_OPERATOR(add, +)
BZ_OPERATOR(sub, -)
BZ_OPERATOR(mul, *)
BZ_OPERATOR(divide, /)
BZ_OPERATOR(bit_and, &)
BZ_OPERATOR(bit_or, |)
BZ_OPERATOR(bit_xor, ^)

#define BZ_COMPARISON(name, op)                             \
  template <class T, int N>                                 \
  BZ_INLINE Vec<u8, N> name(Vec<T, N> a, Vec<T, N> b) {     \
    return __builtin_convertvector(a op b, Vec<u8, N>) & 1; \
  }
BZ_COMPARISON(eq, ==)
BZ_COMPARISON(ne, !=)
BZ_COMPARISON(lt, <)
BZ_COMPARISON(le, <=)

// Whether first + Step * lane is at least 0. Lanes of 32 bits take half the work of indices.
template <int N, i64 Step>
BZ_INLINE Vec<u8, N> not_negative(i64 first) {
  constexpr i64 kReach = N * (Step < 0 ? -Step : Step);
  if constexpr (kReach < 1 << 30) {
    const i64 near = first < -kReach ? -kReach : first > kReach ? kReach : first;
    return le(Vec<i32, N>(i32(-near)), iota<i32>(Indices<N>{}) * i32(Step));
  } else {
    return le(Vec<i64, N>(0), lane_ids<N>() * Step + first);
  }
}

#define BZ_ELEMENTWISE(name, builtin)          \
  template <class T, int N>                    \
  BZ_INLINE Vec<T, N> name(Vec<T, N> x) {      \
    return __builtin_elementwise_##builtin(x); \
  }
BZ_ELEMENTWISE(floor, floor)
BZ_ELEMENTWISE(ceil, ceil)
BZ_ELEMENTWISE(trunc, trunc)
BZ_ELEMENTWISE(round, roundeven)
BZ_ELEMENTWISE(sqrt, sqrt)

template <class T, int N>
BZ_INLINE Vec<T, N> fma(Vec<T, N> a, Operand<T, N> b, Operand<T, N> c) {
  if constexpr (kAvx2) {
    return __builtin_elementwise_fma(a, b, c);
  } else {
    return a * b + c;
  }
}

// The upper half of the digits of x, so that the product of two such numbers is exact.
template <class T, int N>
BZ_INLINE Vec<T, N> upper_half(Vec<T, N> x) {
  constexpr int kDropped = sizeof(T) == 4 ? 12 : 27;
  return reinterpret<T>((bits_of(x) + (1 << (kDropped - 1))) >> kDropped << kDropped);
}

// What rounding has taken from `product`, which is a * b.
template <int N>
BZ_INLINE Vec<f64, N> product_error(Vec<f64, N> a, Operand<f64, N> b, Vec<f64, N> product) {
  if constexpr (kAvx2) return fma(a, b, -product);
  const Vec<f64, N> a1 = upper_half(a), a2 = a - a1, b1 = upper_half(b), b2 = b - b1;
  return a1 * b1 - product + a1 * b2 + a2 * b1 + a2 * b2;
}

template <class T, int N>
BZ_INLINE Vec<T, N> neg(Vec<T, N> x) {
  return -x;
}

template <class T, int N>
BZ_INLINE Vec<T, N> abs(Vec<T, N> x) {
  if constexpr (__is_unsigned(T)) {
    return x;
  } else {
    return __builtin_elementwise_abs(x);
  }
}

// One instruction each. If either operand is NaN, the result is x.
template <class T, int N>
BZ_INLINE Vec<T, N> at_least(Vec<T, N> x, Operand<T, N> limit) {
  return where(limit > x, limit, x);
}

template <class T, int N>
BZ_INLINE Vec<T, N> at_most(Vec<T, N> x, Operand<T, N> limit) {
  return where(limit < x, limit, x);
}

template <class T, int N>
BZ_INLINE Vec<T, N> with_nans_of(Vec<T, N> source, Vec<T, N> x) {
  if constexpr (!kIsFloat<T>) {
    return x;
  } else if constexpr (kAvx512) {
    return where(~is_nan(source), x, kNan);
  } else {
    // All ones is a NaN, and cheaper than a blend.
    return reinterpret<T>(bits_of(x) | bits_of(is_nan(source)));
  }
}

// Only b is tested for NaN, so a reduction that accumulates in a does not wait for the test.
template <class T, int N>
BZ_INLINE Vec<T, N> maximum(Vec<T, N> a, Vec<T, N> b) {
  return with_nans_of(b, at_least(a, b));
}

template <class T, int N>
BZ_INLINE Vec<T, N> minimum(Vec<T, N> a, Vec<T, N> b) {
  return with_nans_of(b, at_most(a, b));
}

BZ_INLINE i64 min(i64 a, i64 b) { return b < a ? b : a; }
BZ_INLINE i64 max(i64 a, i64 b) { return b > a ? b : a; }

template <int N>
BZ_INLINE Vec<i64, N> min(Vec<i64, N> a, Vec<i64, N> b) {
  return __builtin_elementwise_min(a, b);
}

template <int N>
BZ_INLINE Vec<i64, N> max(Vec<i64, N> a, Vec<i64, N> b) {
  return __builtin_elementwise_max(a, b);
}

template <class T, int N>
BZ_INLINE Vec<T, N> shift_left(Vec<T, N> x, Vec<T, N> count) {
  constexpr T kLast = 8 * sizeof(T) - 1;
  return where(bits_of(count) <= kLast, x << (count & kLast), 0);
}

template <class T, int N>
BZ_INLINE Vec<T, N> shift_right(Vec<T, N> x, Vec<T, N> count) {
  constexpr T kLast = 8 * sizeof(T) - 1;
  if constexpr (__is_signed(T)) {
    return x >> convert<T>(at_most(bits_of(count), kLast));
  } else {
    return where(count <= kLast, x >> (count & kLast), 0);
  }
}

template <class T, int N>
BZ_INLINE Vec<T, N> copy_sign(Vec<T, N> magnitude, Operand<T, N> sign) {
  return __builtin_elementwise_copysign(magnitude, sign);
}

template <class T, int N>
BZ_INLINE auto sign_bit_set(Vec<T, N> x) {
  return reinterpret<Signed<T>>(x) < 0;
}

template <class T, int N>
BZ_INLINE Vec<T, N> next_after(Vec<T, N> from, Vec<T, N> to) {
  const auto bits = bits_of(from);
  Vec<T, N> next = reinterpret<T>(where((from < to) == (from > 0), bits + 1, bits - 1));
  next = where(from == 0, copy_sign(reinterpret<T>(Vec<Unsigned<T>, N>(1)), to), next);
  return where(is_nan(from) | is_nan(to), from + to, where(from == to, to, next));
}

template <class T, int N>
BZ_INLINE Vec<T, N> hypot(Vec<T, N> a, Vec<T, N> b) {
  const auto finite = (abs(a) != kInfinity) & (abs(b) != kInfinity);
  Vec<f64, N> x = convert<f64>(a), y = convert<f64>(b), scale = 1;
  if constexpr (sizeof(T) == 8) {
    const Vec<T, N> size = abs(a) + abs(b);
    const auto power = [&](T of_large) {
      return where(size > 0x1p400, Vec<T, N>(of_large),
                   where(size < 0x1p-400, Vec<T, N>(1 / of_large), 1));
    };
    x *= power(0x1p-600), y *= power(0x1p-600), scale = power(0x1p600);
  }
  return where(finite, convert<T>(sqrt(fma(x, x, y * y)) * scale), kInfinity);
}

template <int N>
BZ_INLINE Vec<u64, N> split_mix(Vec<u64, N> start, Vec<u64, N> position) {
  Vec<u64, N> z = start + (position + 1) * 0x9e3779b97f4a7c15;
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
  z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
  return z ^ (z >> 31);
}

// SplitMix64's output number `counter`. The seed is hashed first, so that related seeds start at
// unrelated places of the sequence.
template <class T, int N>
BZ_INLINE Vec<T, N> random_bits(Vec<T, N> seed, Vec<T, N> counter) {
  return convert<T>(
      split_mix(split_mix(convert<u64>(seed), Vec<u64, N>(0)), convert<u64>(counter)));
}

template <class T, int N, int... I>
BZ_INLINE Vec<T, N> horner(Vec<T, N> x, const T* last, Sequence<int, I...>) {
  Vec<T, N> sum = *last;
  ((sum = fma(sum, x, last[-1 - I])), ...);
  return sum;
}

template <class T, int N, int Terms>
BZ_INLINE Vec<T, N> polynomial(Vec<T, N> x, const T (&coefficients)[Terms]) {
  return horner(x, coefficients + Terms - 1, Indices<Terms - 1>{});
}

template <class T>
struct Format {
  static constexpr bool kSingle = sizeof(T) == 4;
  static constexpr int kFractionBits = kSingle ? 23 : 52;
  static constexpr int kBias = kSingle ? 127 : 1023;
  // Adding this rounds a small number to an integer, and leaves that in the sum's low bits.
  static constexpr T kRounder = kSingle ? 0x1.8p23 : 0x1.8p52;
  // The first part is short enough that its product with any exponent is exact.
  static constexpr T kLn2High = kSingle ? 0x1.62e4p-1 : 0x1.62e42fefp-1;
  static constexpr T kLn2Low = kSingle ? 0x1.7f7d1cf79abcap-20 : 0x1.473de6af278edp-34;
};

}  // namespace bz
