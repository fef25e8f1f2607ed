#pragma once

#include "codegen_cpu/kernels/gemm/rows.h"
#include "codegen_cpu/kernels/quantized/rounding.h"

// Register tiles on packed weights, with columns in the lanes. A tile is two vectors wide.

namespace braze::codegen_cpu::BRAZE_ISA {

using graph::kPackedColumns;
inline constexpr Index kQuantizedColumns = 2 * kLanes;
/// From one result of a tile to the one below it.
inline constexpr Index kQuantizedSumsStride = 4 * kPackedColumns;

/// A tile's columns of one panel.
struct PanelColumns {
  const std::int32_t* words;
  Index first_scale;
  std::uintptr_t ahead;  ///< The words to prefetch, in step with these.
};

/// Adds the products of each lane's four unsigned codes and four signed bytes. Without VNNI, two
/// products are first added in 16 bits, where those of a whole group of 4-bit codes have room too.
template <bool HasVnni, int CodeBits>
struct GroupDot {
  static constexpr bool kIsShort = !HasVnni && CodeBits == 4;

  BZ_INLINE static Ints start(std::int32_t value) { return Ints{} + (kIsShort ? 0 : value); }
  BZ_INLINE static Ints total(Ints sums, std::int32_t start) {
    return kIsShort ? widened(sums) + start : sums;
  }

  BZ_INLINE static void add(Ints& sums, Ints codes, Ints bytes) {
    if constexpr (HasVnni && bz::kAvx512) {
      asm volatile("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(codes), "v"(bytes));
    } else if constexpr (HasVnni) {
      asm volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(codes), "x"(bytes));
    } else {
      using Halves = bz::Vec<std::uint16_t, 2 * kLanes>;
      Ints pairs = codes;
#if defined(__AVX2__)
      asm volatile("vpmaddubsw %2, %1, %0" : "=v"(pairs) : "v"(codes), "v"(bytes));
#else
      asm volatile("pmaddubsw %1, %0" : "+x"(pairs) : "x"(bytes));
#endif
      sums =
          kIsShort ? Ints(Halves(sums) + Halves(pairs)) : Ints(Bits(sums) + Bits(widened(pairs)));
      // Otherwise the additions are reordered, and their operands spill.
      asm volatile("" : "+v"(sums));
    }
  }

 private:
  BZ_INLINE static Ints widened(Ints pairs) {
    const Ints ones = Ints{} + 0x00010001;
#if defined(__AVX2__)
    asm("vpmaddwd %2, %1, %0" : "=v"(pairs) : "v"(pairs), "v"(ones));
#else
    asm("pmaddwd %1, %0" : "+x"(pairs) : "x"(ones));
#endif
    return pairs;
  }
};

template <int Rows>
BZ_INLINE void store_sums(const Floats (&sums)[Rows][2], float* to) {
  BRAZE_UNROLL
  for (int k = 0; k < 2 * Rows; ++k)
    store(to + k / 2 * kQuantizedSumsStride + k % 2 * kLanes, sums[k / 2][k % 2]);
}

BZ_INLINE void prefetch_words(std::uintptr_t& ahead) {
  BRAZE_UNROLL
  for (Index at = 0; at < kQuantizedColumns; at += kLineFloats)
    prefetch(reinterpret_cast<const std::int32_t*>(ahead) + at);
  ahead += kPackedColumns * sizeof(std::int32_t);
}

/// In words. A line that bypasses the caches must be used soon after it arrives.
inline constexpr Index kStreamedAhead = 1024;

BZ_INLINE void prefetch_once(const void* address) { __builtin_prefetch(address, 0, 0); }

/// `left` has the first group of each row, then the second of each, and so on.
template <bool HasVnni, int CodeBits, int Rows, bool IsStreamed>
[[gnu::noinline]] void multiply_rounded(const QuantizedGemm& gemm, const RoundedGroup* left,
                                        PanelColumns panel, float* to) {
  using Dot = GroupDot<HasVnni, CodeBits>;
  constexpr int kPlanes = 8 / CodeBits;
  const Index groups = gemm.depth / kSmallestGroup;
  const auto* scales = static_cast<const bz::bf16*>(gemm.scales) + panel.first_scale;
  Floats sums[Rows][2] = {};
  for (Index group = 0; group < groups; ++group, left += Rows, scales += kPackedColumns) {
    Ints dots[Rows][2];
    BRAZE_UNROLL
    for (int k = 0; k < 2 * Rows; ++k) dots[k / 2][k % 2] = Dot::start(left[k / 2].start);
    if constexpr (IsStreamed) {
      prefetch_once(scales + kStreamedAhead / 4);
    } else {
      prefetch(scales + groups * kPackedColumns);
    }
    BRAZE_UNROLL
    for (int quad = 0; quad < kSmallestGroup / 4; ++quad) {
      const std::int32_t* words = panel.words + quad / kPlanes * kPackedColumns;
      if (quad % kPlanes == 0 && !IsStreamed) prefetch_words(panel.ahead);
      BRAZE_UNROLL
      for (Index at = 0; quad % kPlanes == 0 && IsStreamed && at < kQuantizedColumns;
           at += kLineFloats)
        prefetch_once(words + kStreamedAhead + at);
      Ints codes[2];
      BRAZE_UNROLL
      for (int v = 0; v < 2; ++v) {
        codes[v] = load_words(words + v * kLanes);
        if constexpr (CodeBits == 4) codes[v] = Ints(Bits(codes[v]) >> (quad % 2 * 4)) & 0x0f0f0f0f;
      }
      BRAZE_UNROLL
      for (int row = 0; row < Rows; ++row) {
        const Ints bytes = Ints{} + left[row].quads[quad];
        Dot::add(dots[row][0], codes[0], bytes);
        Dot::add(dots[row][1], codes[1], bytes);
      }
    }
    panel.words += CodeBits * kPackedColumns;
    const Floats by_column[] = {load(scales), load(scales + kLanes)};
    BRAZE_UNROLL
    for (int k = 0; k < 2 * Rows; ++k) {
      const RoundedGroup& own = left[k / 2];
      const Floats dot = bz::convert<float>(Dot::total(dots[k / 2][k % 2], own.start));
      sums[k / 2][k % 2] = multiply_add(dot * by_column[k % 2], own.scale, sums[k / 2][k % 2]);
    }
  }
  store_sums(sums, to);
}

/// Dequantizes the weights in registers.
template <int CodeBits, int Rows>
[[gnu::noinline]] void multiply_unrounded(const QuantizedGemm& gemm, const float* left,
                                          PanelColumns panel, float* to) {
  constexpr int kCodes = 32 / CodeBits;
  const auto per_group = [&](const void* all, int v) __attribute__((always_inline)) {
    const Index at = panel.first_scale + v * kLanes;
    return gemm.has_narrow_scales ? load(static_cast<const bz::bf16*>(all) + at)
                                  : load(static_cast<const float*>(all) + at);
  };
  const Index depth = gemm.depth;
  // A few rows alone would wait for their chains of additions.
  constexpr int kChains = Rows <= 2 ? 2 : 1;
  Floats sums[kChains][Rows][2] = {};
  for (Index k = 0; k < depth; panel.first_scale += kPackedColumns) {
    Floats scales[2], bases[2];
    BRAZE_UNROLL
    for (int v = 0; v < 2; ++v) {
      scales[v] = per_group(gemm.scales, v);
      bases[v] = scales[v] * -float{1 << (CodeBits - 1)};
      if (gemm.offsets != nullptr) bases[v] += per_group(gemm.offsets, v);
    }
    for (const Index end = k + gemm.group; k < end; k += kCodes, panel.words += kPackedColumns) {
      prefetch_words(panel.ahead);
      BRAZE_UNROLL
      for (int step = 0; step < 2 * kCodes; ++step) {
        const int at = step / 2, v = step % 2;
        const Bits shifted =
            Bits(load_words(panel.words + v * kLanes)) >> (at % 4 * 8 + at / 4 * 4);
        const Floats weights = multiply_add(
            bz::convert<float>(Ints(shifted) & ((1 << CodeBits) - 1)), scales[v], bases[v]);
        BRAZE_UNROLL
        for (int row = 0; row < Rows; ++row)
          accumulate(sums[at % kChains][row][v], splat(left[row * depth + k + at]), weights);
      }
    }
  }
  BRAZE_UNROLL
  for (int k = 0; kChains > 1 && k < 2 * Rows; ++k)
    sums[0][k / 2][k % 2] += sums[kChains - 1][k / 2][k % 2];
  store_sums(sums[0], to);
}

}  // namespace braze::codegen_cpu::BRAZE_ISA
