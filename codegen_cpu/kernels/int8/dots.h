#pragma once

#include "codegen_cpu/kernels/simd.h"

// Ways to add products of uint8 and int8 to int32 sums. Each lane of an operand is a word with four
// neighbouring bytes of a row or a column. A way may split such words into several planes first.
// accumulate() does two vectors of columns.

namespace braze::codegen_cpu::BRAZE_ISA {

using Shorts = bz::Vec<std::int16_t, 2 * kLanes>;

#if defined(__AVX512F__)
#define BRAZE_SPARE "v"
#elif defined(__AVX2__)
#define BRAZE_SPARE "m"  // A tile leaves no register.
#else
BZ_INLINE void add_pairs(Ints& sum, Ints left, Ints right) {
  asm("pmaddwd %1, %0" : "+x"(left) : "x"(right));
  sum += left;
}
#endif

/// Even and odd bytes are widened to 16 bits, so nothing saturates.
struct PairDot {
  static constexpr int kPlanes = 2;

  BZ_INLINE static Ints left_plane(Ints words, int plane) {
    return Ints(Bits(words) >> (8 * plane)) & 0x00ff00ff;
  }
  BZ_INLINE static Ints right_plane(Ints words, int plane) {
    const Bits on_top = Bits(words) << (8 - 8 * plane);
    return Ints(Shorts(on_top) >> 8);
  }
  BZ_INLINE static void accumulate(Ints* sums, Ints left, const Ints* right) {
#if defined(__AVX2__)
    Ints first;
    asm volatile("vpmaddwd %4, %3, %2\n vpmaddwd %5, %3, %3\n vpaddd %2, %0, %0\n vpaddd %3, %1, %1"
                 : "+v"(sums[0]), "+v"(sums[1]), "=&v"(first), "+&v"(left)
                 : "v"(right[0]), "v"(right[1]));
#else
    for (int k = 0; k < 2; ++k) add_pairs(sums[k], left, right[k]);
#endif
  }
};

/// Multiplies the bytes themselves, which is faster, but adds each two products in 16 bits. That is
/// exact only for a right operand whose pairs are_small(), or a left one without its Excess.
struct ByteDot {
  static constexpr int kPlanes = 1;

  static bool are_small(std::int8_t a, std::int8_t b) { return a + b >= -128 && a + b <= 128; }

  BZ_INLINE static void accumulate(Ints* sums, Ints left, const Ints* right) {
    static constexpr Ints kOnes = 0x00010001;
#if defined(__AVX2__)
    Ints first;
    asm volatile(
        "vpmaddubsw %4, %3, %2\n vpmaddubsw %5, %3, %3\n vpmaddwd %6, %2, %2\n"
        "vpmaddwd %6, %3, %3\n vpaddd %2, %0, %0\n vpaddd %3, %1, %1"
        : "+v"(sums[0]), "+v"(sums[1]), "=&v"(first), "+&v"(left)
        : "v"(right[0]), "v"(right[1]), BRAZE_SPARE(kOnes));
#else
    for (int k = 0; k < 2; ++k) {
      Ints pairs = left;
      asm("pmaddubsw %1, %0" : "+x"(pairs) : "x"(right[k]));
      add_pairs(sums[k], pairs, kOnes);
    }
#endif
  }
};

#if defined(__AVX2__)
/// VNNI. Only this one instruction needs the extension, so the file is not compiled for it.
struct QuadDot {
  static constexpr int kPlanes = 1;

  BZ_INLINE static void accumulate(Ints* sums, Ints left, const Ints* right) {
    BRAZE_UNROLL
    for (int k = 0; k < 2; ++k) {
#if defined(__AVX512F__)
      asm volatile("vpdpbusd %2, %1, %0" : "+v"(sums[k]) : "v"(left), "v"(right[k]));
#else
      asm volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums[k]) : "x"(left), "x"(right[k]));
#endif
    }
  }
};
#endif

}  // namespace braze::codegen_cpu::BRAZE_ISA
