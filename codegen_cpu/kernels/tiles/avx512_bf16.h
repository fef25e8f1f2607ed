#pragma once

#include "codegen_cpu/kernels/tiles/format.h"

namespace braze::codegen_cpu::BRAZE_ISA {

/// Multiplies tiles of bfloat16 in vector registers, a few rows at a time.
class Avx512Bf16Multiplier {
 public:
  static constexpr double kTileCycles = kTileWords / 2.0;

  template <class Format, class Fetch>
  [[gnu::noinline]] static void multiply(const Word* left, const Word* right, Index right_stride,
                                         Index depth, TileSums sums, Fetch& fetch_some) {
    static_assert(__is_same(Format, TileFormat<bz::bf16>));
    const Index words = round_up(depth, Format::kPerWord) / Format::kPerWord;
    for (; sums.columns > 0; sums.columns -= kStripLines, right += right_stride) {
      if (sums.columns > kLanes) {
        multiply_rows<2>(left, right, words, sums, fetch_some);
      } else {
        multiply_rows<1>(left, right, words, sums, fetch_some);
      }
      sums.data = static_cast<Word*>(sums.data) + kStripLines;
    }
  }

 private:
  static constexpr Index kStepWords = TileFormat<bz::bf16>::kStepWords;

  template <int Across, class Fetch>
  BZ_INLINE static void multiply_rows(const Word* left, const Word* right, Index words,
                                      const TileSums& sums, Fetch& fetch_some) {
    // Enough sums to cover the instruction's latency.
    constexpr int kRows = 16 / Across;
    const Index passes = round_up(sums.rows, kRows) / kRows;
    Index due = 0;
    for (Index first = 0; first < sums.rows; first += kRows) {
      float* to = static_cast<float*>(sums.data) + first * sums.stride;
      const auto place = [to, stride = sums.stride](int k) {
        return to + k / Across * stride + k % Across * kLanes;
      };
      Floats own[kRows * Across] = {};
      if (sums.add) {
        BRAZE_UNROLL
        for (int k = 0; k < kRows * Across; ++k) own[k] = load(place(k));
      }
      const Word* rows = left + first * kLanes;
      const Word* columns = right;
      const auto add = [&](Index word) __attribute__((always_inline)) {
        Ints lanes[Across];
        BRAZE_UNROLL
        for (int k = 0; k < Across; ++k)
          lanes[k] = load_words(columns + k * kTileWords + word * kLanes);
        BRAZE_UNROLL
        for (int row = 0; row < kRows; ++row) {
          const Ints pair = rows[row * kLanes + word] + Ints{};
          BRAZE_UNROLL
          for (int k = 0; k < Across; ++k) accumulate_pairs(own[row * Across + k], pair, lanes[k]);
        }
      };
      for (Index rest = words; rest > 0;
           rest -= kLanes, rows += kStepWords, columns += kStepWords) {
        if (++due == passes) {
          due = 0;
          fetch_some();
        }
        if (rest >= kLanes) {
          BRAZE_UNROLL
          for (Index word = 0; word < kLanes; ++word) add(word);
        } else {
#pragma nounroll
          for (Index word = 0; word < rest; ++word) add(word);
        }
      }
      BRAZE_UNROLL
      for (int k = 0; k < kRows * Across; ++k) store(place(k), own[k]);
    }
  }
};

}  // namespace braze::codegen_cpu::BRAZE_ISA
