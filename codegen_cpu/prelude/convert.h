#pragma once

// Conversions between element types.

#include "codegen_cpu/prelude/arithmetic.h"

namespace bz {

// Hides where a value comes from. LLVM would otherwise move operations from the f32 side of a
// conversion to the f16 side, and then do them one lane at a time.
template <int N>
BZ_INLINE Vec<f32, N> opaque(Vec<f32, N> v) {
  if constexpr (N == kLanes) asm("" : "+v"(v));
  return v;
}

// From the bits that memory holds for a T to its value in a register.
template <class T, int N>
BZ_INLINE Vec<Reg<T>, N> widen(Vec<Stored<T>, N> v) {
  if constexpr (!kIsHalf<T>) {
    return v;
  } else if constexpr (__is_same(T, bf16)) {
    return reinterpret<f32>(convert<u32>(v) << 16);
  } else if constexpr (kAvx2) {
    return opaque(convert<f32>(reinterpret<_Float16>(v)));
  } else {
    const Vec<i32, N> bits = convert<i32>(v), magnitude = bits & 0x7fff;
    const Vec<i32, N> normal = (magnitude << 13) + ((127 - 15) << 23);
    const Vec<i32, N> denormal = reinterpret<i32>(convert<f32>(magnitude) * 0x1p-24f);
    const Vec<i32, N> large = where(magnitude >= 0x7c00, normal | 0x7f800000, normal);
    return reinterpret<f32>(where(magnitude < 0x400, denormal, large) | (bits ^ magnitude) << 16);
  }
}

// The nearest bf16 is in the upper half of each lane.
template <int N>
BZ_INLINE Vec<u32, N> round_to_bf16(Vec<f32, N> v) {
  const Vec<u32, N> bits = bits_of(v);
  return where(~is_nan(v), bits + 0x7fff + (bits >> 16 & 1), bits | 0x400000);
}

// The inverse of widen. A bf16 in a register has been rounded already, and an f16 is rounded here.
template <class T, int N>
BZ_INLINE Vec<Stored<T>, N> narrow(Vec<Reg<T>, N> v) {
  if constexpr (!kIsHalf<T>) {
    return v;
  } else if constexpr (__is_same(T, bf16)) {
    return convert<u16>(bits_of(v) >> 16);
  } else if constexpr (kAvx2) {
    return reinterpret<u16>(convert<_Float16>(opaque(v)));
  } else {
    const Vec<f32, N> magnitude = abs(v);
    const Vec<u32, N> bits = bits_of(magnitude);
    const Vec<u32, N> normal = (bits - ((127 - 15) << 23) + 0xfff + (bits >> 13 & 1)) >> 13;
    // The last place of 0.5 is the smallest f16, so the addition does the rounding.
    const Vec<u32, N> denormal = bits_of(magnitude + 0.5f) & 0x7ff;
    Vec<u32, N> half = where(magnitude < 0x1p-14f, denormal, at_most(normal, 0x7c00));
    half = where(~is_nan(v), half, (bits >> 13 & 0x1ff) | 0x7e00);
    return convert<u16>(half | (bits_of(v) ^ bits) >> 16);
  }
}

// As x86 truncates: NaN and what does not fit give the lowest value.
template <class To, class T, int N>
BZ_INLINE Vec<To, N> truncate_to(Vec<T, N> v) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  if constexpr (__is_same(To, i32) && __is_same(T, f32) && N == kLanes)
    return Vec<To, N>(__builtin_ia32_cvttps2dq256(Native<T, N>(v)));
#endif
  // Only AVX-512 converts vectors of i64, and most values fit in i32.
  if constexpr (sizeof(To) == 8 && !kAvx512 && N > 1) {
    if (!any_lane(~(abs(v) < T(0x1p31)))) return convert<To>(convert<i32>(v));
  }
  constexpr T kLimit = sizeof(To) == 4 ? 0x1p31 : 0x1p63;
  return convert<To>(where(abs(v) < kLimit, v, -kLimit));
}

template <class To, class T, int N>
BZ_INLINE Vec<Reg<To>, N> cast(Vec<T, N> v) {
  if constexpr (__is_same(To, bf16)) {
    return reinterpret<f32>(round_to_bf16(convert<f32>(v)) & 0xffff0000);
  } else if constexpr (__is_same(To, f16)) {
    return widen<f16, N>(narrow<f16, N>(convert<f32>(v)));
  } else if constexpr (kIsFloat<To> && __is_same(T, i64) && !kAvx512 && N > 1) {
    return any_lane(bits_of(v + 0x80000000L) >> 32) ? convert<To>(v) : convert<To>(convert<i32>(v));
  } else if constexpr (kIsFloat<To> || !kIsFloat<T>) {
    return convert<To>(v);
  } else if constexpr (__is_unsigned(To) && sizeof(To) >= 4) {
    constexpr To kTopBit = To{1} << (8 * sizeof(To) - 1);
    const auto upper = v >= T(kTopBit);
    const Vec<To, N> low = bits_of(truncate_to<Signed<To>>(where(upper, v - T(kTopBit), v)));
    return where(upper, low ^ kTopBit, low);
  } else if constexpr (__is_same(To, i64) || (__is_same(To, u8) && sizeof(T) == 8)) {
    // Eager reaches u8 through i64. From f32, i32 has the same low byte.
    return convert<To>(truncate_to<i64>(v));
  } else {
    return convert<To>(truncate_to<i32>(v));
  }
}

template <class To, class From, int N>
BZ_INLINE Vec<Reg<To>, N> bitcast(Vec<Reg<From>, N> v) {
  return widen<To, N>(reinterpret<Stored<To>>(narrow<From, N>(v)));
}

}  // namespace bz
