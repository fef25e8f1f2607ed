#pragma once

// Conversions between element types.

#include "codegen_gpu/prelude/vector.h"

namespace bz {

// From the bits that memory holds for a T to its value in a register.
template <class T>
BZ_INLINE Reg<T> widen(Stored<T> bits) {
  if constexpr (kSame<T, bf16>) {
    return reinterpret<f32>(u32(bits) << 16);
  } else if constexpr (kSame<T, f16>) {
#ifdef __clang__
    return reinterpret<_Float16>(bits);
#else
    f32 value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
#endif
  } else {
    return bits;
  }
}

// The inverse of widen. Rounds to nearest even.
template <class T>
BZ_INLINE Stored<T> narrow(Reg<T> value) {
  if constexpr (kSame<T, bf16>) {
    const u32 bits = reinterpret<u32>(value);
    return (value == value ? bits + 0x7fff + (bits >> 16 & 1) : bits | 0x400000) >> 16;
  } else if constexpr (kSame<T, f16>) {
#ifdef __clang__
    return reinterpret<u16>(_Float16(value));
#else
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
#endif
  } else {
    return value;
  }
}

// As on the CPU: NaN and what does not fit give the lowest value.
template <class To, class T>
BZ_INLINE To truncate_to(T value) {
  constexpr T kLimit = sizeof(To) == 4 ? 0x1p31 : 0x1p63;
  return To(value > -kLimit && value < kLimit ? value : -kLimit);
}

template <class To, class T>
BZ_INLINE Reg<To> converted(T value) {
  if constexpr (kIsHalf<To>) {
    return widen<To>(narrow<To>(f32(value)));
  } else if constexpr (kIsFloat<To> || !kIsFloat<T>) {
    return To(value);
  } else if constexpr (kSame<To, u32> || kSame<To, u64>) {
    using Signed = Either<sizeof(To) == 4, i32, i64>;
    constexpr To kTopBit = To{1} << (8 * sizeof(To) - 1);
    if (value >= T(kTopBit)) return To(truncate_to<Signed>(value - T(kTopBit))) ^ kTopBit;
    return To(truncate_to<Signed>(value));
  } else {
    constexpr bool kIsWide = kSame<To, i64> || (kSame<To, u8> && sizeof(T) == 8);
    return To(truncate_to<Either<kIsWide, i64, i32>>(value));
  }
}

template <class To, class T, int N>
BZ_INLINE Vec<Reg<To>, N> cast(Vec<T, N> v) {
  BZ_RETURN_LANES(Reg<To>, converted<To>(v[i]));
}

template <class To, class From, int N>
BZ_INLINE Vec<Reg<To>, N> bitcast(Vec<Reg<From>, N> v) {
  if constexpr (kSame<From, bf16>) {
    // Rounding would change the bits of a signalling NaN.
    BZ_RETURN_LANES(Reg<To>, widen<To>(reinterpret<u32>(v[i]) >> 16));
  } else {
    BZ_RETURN_LANES(Reg<To>, widen<To>(reinterpret<Stored<To>>(narrow<From>(v[i]))));
  }
}

}  // namespace bz
