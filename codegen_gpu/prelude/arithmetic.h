#pragma once

// The ops that are exact or correctly rounded, but for division and its kin.

#include "codegen_gpu/prelude/vector.h"

// An op on two vectors. `value` is a lane's result for the operands a and b.
#define BZ_BINARY(name, R, value)                             \
  template <class T, int N>                                   \
  BZ_INLINE Vec<R, N> name(Vec<T, N> left, Vec<T, N> right) { \
    Vec<R, N> result;                                         \
    BZ_UNROLL for (int i = 0; i < N; ++i) {                   \
      const T a = left[i], b = right[i];                      \
      result[i] = R(value);                                   \
    }                                                         \
    return result;                                            \
  }

namespace bz {

template <class T>
BZ_INLINE T larger(T a, T b) {
  return b > a || b != b ? b : a;
}

template <class T>
BZ_INLINE T smaller(T a, T b) {
  return b < a || b != b ? b : a;
}

template <class T>
BZ_INLINE bool is_bit_count(T count) {
  return Unsigned<T>(count) < 8 * sizeof(T);
}

BZ_INLINE u64 split_mix(u64 start, u64 position) {
  u64 z = start + (position + 1) * 0x9e3779b97f4a7c15;
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
  z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
  return z ^ (z >> 31);
}

BZ_BINARY(add, T, Wrapping<T>(a) + Wrapping<T>(b))
BZ_BINARY(sub, T, Wrapping<T>(a) - Wrapping<T>(b))
BZ_BINARY(mul, T, Wrapping<T>(a) * Wrapping<T>(b))
BZ_BINARY(divide, T, a / b)
BZ_BINARY(maximum, T, larger(a, b))
BZ_BINARY(minimum, T, smaller(a, b))
BZ_BINARY(eq, u8, a == b)
BZ_BINARY(ne, u8, a != b)
BZ_BINARY(lt, u8, a < b)
BZ_BINARY(le, u8, a <= b)
BZ_BINARY(bit_and, T, a& b)
BZ_BINARY(bit_or, T, a | b)
BZ_BINARY(bit_xor, T, a ^ b)
BZ_BINARY(shift_left, T, is_bit_count(b) ? Wrapping<T>(a) << b : 0)
BZ_BINARY(shift_right, T, is_bit_count(b) ? a >> b : -(a < 0))
// The same stream as on the CPU.
BZ_BINARY(random_bits, T, split_mix(split_mix(a, 0), b))

template <int N, i64 Step>
BZ_INLINE Vec<u8, N> not_negative(i64 first) {
  BZ_RETURN_LANES(u8, first + Step * i >= 0);
}

// Indices.
BZ_BINARY(operator+, T, a + b)
BZ_BINARY(operator*, T, a* b)
BZ_BINARY(min, T, smaller(a, b))
BZ_BINARY(max, T, larger(a, b))
BZ_INLINE i64 min(i64 a, i64 b) { return smaller(a, b); }
BZ_INLINE i64 max(i64 a, i64 b) { return larger(a, b); }

template <int N>
BZ_INLINE Vec<i64, N> operator+(Vec<i64, N> a, i64 b) {
  BZ_RETURN_LANES(i64, a[i] + b);
}

template <class T, int N>
BZ_INLINE Vec<T, N> where(Vec<u8, N> condition, Vec<T, N> a, Vec<T, N> b) {
  return keep(condition, a, b);
}

template <class T, int N>
BZ_INLINE Vec<T, N> neg(Vec<T, N> x) {
  BZ_RETURN_LANES(T, -Wrapping<T>(x[i]));
}

template <class T, int N>
BZ_INLINE Vec<T, N> abs(Vec<T, N> x) {
  if constexpr (kIsFloat<T>) {
    BZ_RETURN_LANES(T, sizeof(T) == 4 ? ::fabsf(x[i]) : ::fabs(x[i]));
  } else {
    BZ_RETURN_LANES(T, x[i] < 0 ? -Wrapping<T>(x[i]) : Wrapping<T>(x[i]));
  }
}

template <class T, int N>
BZ_INLINE Vec<T, N> fma(Vec<T, N> a, Vec<T, N> b, Vec<T, N> c) {
  if constexpr (sizeof(T) == 4) {
    BZ_RETURN_LANES(T, ::fmaf(a[i], b[i], c[i]));
  } else {
    BZ_RETURN_LANES(T, ::fma(a[i], b[i], c[i]));
  }
}

// A long float32 sum, which moves into a float64 total after every few additions.
template <int N>
struct LongSum {
  Vec<f64, N> total = {};
  int terms = 0;

  BZ_INLINE void drain(Vec<f32, N>& recent) {
    if (++terms % 32 != 0) return;
    BZ_UNROLL
    for (int i = 0; i < N; ++i) total[i] += recent[i];
    recent = {};
  }

  BZ_INLINE Vec<f32, N> plus(Vec<f32, N> recent) const {
    BZ_RETURN_LANES(f32, total[i] + recent[i]);
  }
};

}  // namespace bz
