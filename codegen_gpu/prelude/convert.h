#pragma once

// Conversions between element types.

#include "codegen_gpu/prelude/ptx.h"

namespace bz {

// From the bits that memory holds for a T to its value in a register.
template <class T>
BZ_INLINE Reg<T> widen(Stored<T> bits) {
  if constexpr (kSame<T, bf16>) {
    return reinterpret<f32>(u32(bits) << 16);
  } else if constexpr (kSame<T, f16>) {
#ifdef __CUDACC_RTC__
    return ptx::from_f16(bits);
#else
    return reinterpret<_Float16>(bits);
#endif
  } else {
    return bits;
  }
}

// The inverse of widen, for a value that a T can hold, as each one in a register of that type is.
template <class T>
BZ_INLINE Stored<T> bits_of(Reg<T> value) {
  if constexpr (kSame<T, bf16>) {
    return reinterpret<u32>(value) >> 16;
  } else if constexpr (kSame<T, f16>) {
#ifdef __CUDACC_RTC__
    return ptx::to_f16(value);
#else
    return reinterpret<u16>(_Float16(value));
#endif
  } else {
    return value;
  }
}

// To nearest even. Of AMD's processors, only gfx950 has an instruction for it.
BZ_INLINE f32 round_to_bf16(f32 value) {
#if defined(__CUDACC_RTC__) && __CUDA_ARCH__ >= 800
  return ptx::round_to_bf16(value);
#elif defined(__gfx950__)
  return __bf16(value);
#else
  const u32 bits = reinterpret<u32>(value);
  return reinterpret<f32>((value == value ? bits + 0x7fff + (bits >> 16 & 1) : bits | 0x400000) &
                          0xffff0000);
#endif
}

// The same as bits_of, for any value. Rounds to nearest even.
template <class T>
BZ_INLINE Stored<T> narrow(Reg<T> value) {
  if constexpr (kSame<T, bf16>) value = round_to_bf16(value);
  return bits_of<T>(value);
}

// As on the CPU: NaN and what does not fit give the lowest value.
template <class To, class T>
BZ_INLINE To truncate_to(T value) {
  constexpr T kLimit = sizeof(To) == 4 ? 0x1p31 : 0x1p63;
  return To(value > -kLimit && value < kLimit ? value : -kLimit);
}

template <class To, class T>
BZ_INLINE Reg<To> converted(T value) {
  if constexpr (kSame<To, bf16>) {
    return round_to_bf16(f32(value));
  } else if constexpr (kSame<To, f16>) {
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
  BZ_RETURN_LANES(Reg<To>, widen<To>(reinterpret<Stored<To>>(bits_of<From>(v[i]))));
}

// Weights of 8 bits as the bits of a T, which holds each of them exactly.
template <class T, int N>
BZ_INLINE Vec<Stored<T>, N> expanded(Vec<i8, N> weights) {
  BZ_RETURN_LANES(Stored<T>, bits_of<T>(f32(weights[i])));
}

}  // namespace bz
