#pragma once

#include "codegen_cpu/kernels/gemm_kernel.h"
#include "codegen_cpu/kernels/simd.h"

// Elements that become float32 as they are loaded.

namespace braze::codegen_cpu::BRAZE_ISA {

struct BFloat16 {
  std::uint16_t bits;
};
struct Float16 {
  std::uint16_t bits;
};
/// A float32 that is to be rounded to bfloat16.
struct Unrounded {
  float value;
};

template <class Vector, class T>
BRAZE_INLINE Vector load_bits(const T* from, std::size_t bytes = sizeof(Vector)) {
  Vector bits{};
  __builtin_memcpy(&bits, from, bytes);
  return bits;
}

BRAZE_INLINE Floats load(const BFloat16* from) {
#if defined(__AVX512F__)
  const auto wide = _mm512_maskz_cvtepu16_epi32(0xFFFF, load_bits<__m256i>(from));
#elif defined(__AVX2__)
  const auto wide = _mm256_cvtepu16_epi32(load_bits<__m128i>(from));
#else
  const auto wide = _mm_cvtepu16_epi32(load_bits<__m128i>(from, 8));
#endif
  return reinterpret_cast<Floats>(reinterpret_cast<Bits>(wide) << 16);
}

BRAZE_INLINE Floats load(const Float16* from) {
#if defined(__AVX512F__)
  return _mm512_maskz_cvtph_ps(0xFFFF, load_bits<__m256i>(from));
#elif defined(__AVX2__)
  return _mm256_cvtph_ps(load_bits<__m128i>(from));
#else
  Floats values{};
  for (int lane = 0; lane < kLanes; ++lane) values[lane] = load_bits<_Float16>(from + lane);
  return values;
#endif
}

BRAZE_INLINE Floats load(const std::int8_t* from) {
#if defined(__AVX512F__)
  const auto wide = _mm512_maskz_cvtepi8_epi32(0xFFFF, load_bits<__m128i>(from));
#elif defined(__AVX2__)
  const auto wide = _mm256_cvtepi8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(from)));
#else
  const auto wide = _mm_cvtepi8_epi32(_mm_cvtsi32_si128(load_bits<int>(from)));
#endif
  return __builtin_convertvector(reinterpret_cast<Ints>(wide), Floats);
}

BRAZE_INLINE Floats load(const Unrounded* from) {
  const auto values = load_bits<Floats>(from);
  const auto bits = reinterpret_cast<Bits>(values);
  const auto nearest = reinterpret_cast<Floats>((bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000);
  return values == values ? nearest : values;  // NOLINT(misc-redundant-expression)
}

template <class T>
BRAZE_INLINE Floats load_first(const T* from, Index count) {
  if (count >= kLanes) return load(from);
  T padded[kLanes] = {};
  __builtin_memcpy(padded, from, count * sizeof(T));
  return load(padded);
}

/// Each lane of `words` holds several elements.
template <class T>
BRAZE_INLINE Floats part_of_words(Floats words, int part) {
  const auto bits = reinterpret_cast<Bits>(words);
  if constexpr (sizeof(T) == 1)
    return __builtin_convertvector(reinterpret_cast<Ints>(bits << (24 - 8 * part)) >> 24, Floats);
  return reinterpret_cast<Floats>(part == 0 ? bits << 16 : bits & 0xffff0000);
}

BRAZE_INLINE const float* left_of(const Gemm& gemm) { return static_cast<const float*>(gemm.left); }

/// Calls `action` with the right operand's address, as a pointer to the type of its elements.
template <class Action>
BRAZE_INLINE decltype(auto) with_right(const Gemm& gemm, const Action& action) {
  switch (gemm.right_format) {
    case RightFormat::RoundedF32:
      return action(static_cast<const Unrounded*>(gemm.right));
    case RightFormat::BF16:
      return action(static_cast<const BFloat16*>(gemm.right));
    case RightFormat::F16:
      return action(static_cast<const Float16*>(gemm.right));
    case RightFormat::I8:
      return action(static_cast<const std::int8_t*>(gemm.right));
    default:
      return action(static_cast<const float*>(gemm.right));
  }
}

/// Copies one vector of each of `rows` rows, padding its `lanes` lanes with zeros.
template <class T>
BRAZE_INLINE void copy_column(const T* from, Index from_stride, Index rows, Index lanes, float* to,
                              Index to_stride) {
  const auto copy = [&](Index count) __attribute__((always_inline)) {
    _Pragma("GCC unroll 4") for (; rows > 0; --rows, from += from_stride, to += to_stride) {
      store(to, load_first(from, count));
    }
  };
  if (lanes >= kLanes) return copy(kLanes);
  copy(lanes);
}

}  // namespace braze::codegen_cpu::BRAZE_ISA
