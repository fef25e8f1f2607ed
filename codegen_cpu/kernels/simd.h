#pragma once

#include <immintrin.h>

#include <cstdint>
#include <utility>

// Vectors of the widest kind that the including file is compiled for.
//
// The linker keeps one copy of an inline function, and it could keep the AVX-512 one. So all code
// in this folder lives in a namespace named after the ISA, and calls no inline function from
// outside it, not even std::min.

#if defined(__AVX512F__)
#define BRAZE_ISA avx512
#define BRAZE_VECTOR_BYTES 64
#elif defined(__AVX2__)
#define BRAZE_ISA avx2
#define BRAZE_VECTOR_BYTES 32
#else
#define BRAZE_ISA sse42
#define BRAZE_VECTOR_BYTES 16
#endif

/// Arrays of vectors stay in registers only where all loops over them are unrolled.
#define BRAZE_UNROLL _Pragma("GCC unroll 32")
#define BRAZE_INLINE [[gnu::always_inline]] inline

namespace braze::codegen_cpu::BRAZE_ISA {

using Index = std::int64_t;
using Floats [[gnu::vector_size(BRAZE_VECTOR_BYTES)]] = float;
using Ints [[gnu::vector_size(BRAZE_VECTOR_BYTES)]] = std::int32_t;
using Bits [[gnu::vector_size(BRAZE_VECTOR_BYTES)]] = std::uint32_t;

inline constexpr int kLanes = BRAZE_VECTOR_BYTES / sizeof(float);
inline constexpr float kInfinity = __builtin_inff();

template <int... Lane>
using Lanes = std::integer_sequence<int, Lane...>;
inline constexpr std::make_integer_sequence<int, kLanes> kAllLanes;

constexpr Index smaller(Index a, Index b) { return a < b ? a : b; }
constexpr Index round_up(Index value, Index step) { return (value + step - 1) / step * step; }

/// Subtracting zero changes no value, so this compiles to a broadcast.
BRAZE_INLINE Floats splat(float value) { return value - Floats{}; }

template <int... Lane>
BRAZE_INLINE Ints lane_numbers(Lanes<Lane...> /*lanes*/) {
  return Ints{Lane...};
}

/// True in the first `count` lanes. `count` may be out of range on either side.
BRAZE_INLINE Ints first_lanes(Index count) {
  return lane_numbers(kAllLanes) < static_cast<int>(count < 0 ? 0 : smaller(count, kLanes));
}

BRAZE_INLINE Floats load(const float* from) {
  Floats value;
  __builtin_memcpy(&value, from, sizeof value);
  return value;
}

/// Makes the compiler compute such values in the order in which they are written.
BRAZE_INLINE Floats in_register(Floats value) {
  asm volatile("" : "+v"(value));
  return value;
}

/// Keeps a loop counter as one register that indexes all lines, instead of a pointer for each.
BRAZE_INLINE void hide(Index& counter) { asm("" : "+r"(counter)); }

BRAZE_INLINE void store(float* to, Floats value) { __builtin_memcpy(to, &value, sizeof value); }

/// Touches only the first `count` elements, where count >= 0, and gives 0 in the other lanes.
BRAZE_INLINE Floats load_first(const float* from, Index count) {
  if (count >= kLanes) return load(from);
#if defined(__AVX512F__)
  return _mm512_maskz_loadu_ps((1U << count) - 1, from);
#elif defined(__AVX2__)
  return _mm256_maskload_ps(from, reinterpret_cast<__m256i>(first_lanes(count)));
#else
  return Floats{count > 0 ? from[0] : 0, count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, 0};
#endif
}

BRAZE_INLINE void store_first(float* to, Floats value, Index count) {
  if (count >= kLanes) return store(to, value);
#if defined(__AVX512F__)
  _mm512_mask_storeu_ps(to, (1U << count) - 1, value);
#else
  for (Index lane = 0; lane < count; ++lane) to[lane] = value[lane];
#endif
}

/// Like load_first, for bytes, each widened to a lane.
BRAZE_INLINE Ints load_first(const std::uint8_t* from, Index count) {
#if defined(__AVX512F__)
  const __m128i bytes = _mm_maskz_loadu_epi8((1U << smaller(count, kLanes)) - 1, from);
  return reinterpret_cast<Ints>(_mm512_maskz_cvtepu8_epi32(0xFFFF, bytes));
#else
  std::uint64_t packed = 0;
  if (count >= kLanes) {
    __builtin_memcpy(&packed, from, kLanes);
  } else {
    for (Index lane = 0; lane < count; ++lane) packed |= std::uint64_t{from[lane]} << (8 * lane);
  }
  const __m128i bytes = _mm_cvtsi64_si128(static_cast<std::int64_t>(packed));
#if defined(__AVX2__)
  return reinterpret_cast<Ints>(_mm256_cvtepu8_epi32(bytes));
#else
  return reinterpret_cast<Ints>(_mm_cvtepu8_epi32(bytes));
#endif
#endif
}

BRAZE_INLINE Floats multiply_add(Floats a, Floats b, Floats c) {
#if defined(__AVX512F__)
  return _mm512_fmadd_ps(a, b, c);
#elif defined(__AVX2__)
  return _mm256_fmadd_ps(a, b, c);
#else
  return a * b + c;
#endif
}

/// sum += a * b, in place and in order. Left to itself, GCC moves a full tile of sums around until
/// one has to be spilled.
BRAZE_INLINE void accumulate(Floats& sum, Floats a, Floats b) {
#if defined(__AVX2__)
  asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#else
  sum += a * b;
#endif
}

/// Gives `b` where either is NaN.
BRAZE_INLINE Floats larger(Floats a, Floats b) { return a > b ? a : b; }

/// Exchanges the odd groups of `Group` lanes in `a` with the even ones in `b`.
template <int Group, int... Lane>
BRAZE_INLINE void exchange(Floats& a, Floats& b, Lanes<Lane...> /*lanes*/) {
  const Floats even =
      __builtin_shufflevector(a, b, ((Lane & Group) ? kLanes + Lane - Group : Lane)...);
  b = __builtin_shufflevector(a, b, ((Lane & Group) ? kLanes + Lane : Lane + Group)...);
  a = even;
}

/// Lane k of the result is the sum of the lanes of rows[k]. It overwrites the rows.
template <int Group = kLanes / 2>
BRAZE_INLINE Floats sum_each(Floats (&rows)[kLanes]) {
  BRAZE_UNROLL
  for (int row = 0; row < Group; ++row) {
    exchange<Group>(rows[row], rows[row + Group], kAllLanes);
    rows[row] += rows[row + Group];
  }
  if constexpr (Group > 1) return sum_each<Group / 2>(rows);
  return rows[0];
}

/// Combines all lanes, and gives the result in each.
template <int Group = kLanes / 2, class Combine>
BRAZE_INLINE Floats across_lanes(Floats value, const Combine& combine) {
  Floats other = value;
  exchange<Group>(value, other, kAllLanes);
  value = combine(value, other);
  if constexpr (Group > 1) return across_lanes<Group / 2>(value, combine);
  return value;
}

/// e^x for x <= 0, and NaN for NaN. Results below 2^-126.5 become 0. The steps of
/// several vectors are interleaved, as each waits for the one before.
template <int Count>
BRAZE_INLINE void exp_nonpositive(Floats (&x)[Count]) {
  constexpr float kSmallest = -88;  // Its power of two has the bits of 0.
  constexpr float kLog2E = 1.44269504F;
  // ln 2 in two parts, the first short enough that its product with n is exact.
  constexpr float kLn2High = 0.693359375F;
  constexpr float kLn2Low = static_cast<float>(0.6931471805599453 - kLn2High);
  // Adding this rounds to an integer n, and leaves the exponent field of 2^n in the low bits.
  constexpr float kRounder = 0x1.8p23F + 127;
  constexpr float kTaylor[] = {1.0F / 120, 1.0F / 24, 1.0F / 6, 1.0F / 2, 1, 1};

  Floats power[Count];
  Floats series[Count];
  BRAZE_UNROLL
  for (int k = 0; k < Count; ++k) {
    x[k] = larger(splat(kSmallest), x[k]);
    const Floats rounded = multiply_add(x[k], splat(kLog2E), splat(kRounder));
    const Floats n = rounded - kRounder;
    power[k] = reinterpret_cast<Floats>(reinterpret_cast<Bits>(rounded) << 23);
    const Floats r = multiply_add(n, splat(-kLn2Low), multiply_add(n, splat(-kLn2High), x[k]));
    x[k] = in_register(r);
    series[k] = splat(1.0F / 720);
  }
  BRAZE_UNROLL
  for (const float coefficient : kTaylor) {
    BRAZE_UNROLL
    for (int k = 0; k < Count; ++k)
      series[k] = in_register(multiply_add(series[k], x[k], splat(coefficient)));
  }
  BRAZE_UNROLL
  for (int k = 0; k < Count; ++k) x[k] = series[k] * power[k];
}

BRAZE_INLINE Floats exp_nonpositive(Floats x) {
  Floats one[] = {x};
  exp_nonpositive(one);
  return one[0];
}

/// Calls `action.template operator()<count>()`, for a count from 1 to Most.
template <int Most, class Action>
BRAZE_INLINE void with_constant(Index count, const Action& action) {
  if constexpr (Most > 1) {
    if (count < Most) return with_constant<Most - 1>(count, action);
  }
  action.template operator()<Most>();
}

}  // namespace braze::codegen_cpu::BRAZE_ISA
