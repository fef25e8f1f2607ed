#pragma once

#include "codegen_cpu/kernels/quantized_kernel.h"
#include "codegen_cpu/kernels/tiles/packing.h"
#include "codegen_cpu/kernels/tiles/prefetching.h"

// Matmuls of many rows with weights that are quantized in groups. Tiles of int8 would have to be
// stored and scaled after each group. So a piece of the weights is scaled into bfloat16, where it
// stays in the first-level cache, and the rows are rounded to that too.

namespace braze::codegen_cpu::BRAZE_ISA {

template <class Multiplier>
class QuantizedTiles {
 public:
  static std::size_t scratch_bytes(Index rows, Index depth) {
    const Index height = round_up(smaller(rows, most_rows(depth)), kStripLines);
    return (kRightWords + height * (kSumsStride + depth / Format::kPerWord)) * sizeof(Word);
  }

  static void run(const QuantizedGemm& gemm, const Region& region, std::byte* scratch) {
    [[maybe_unused]] const Multiplier in_use;
    const Index height = most_rows(gemm.depth);
    for (Index row = region.row_begin; row < region.row_end; row += height) {
      QuantizedTiles(gemm, {row, smaller(row + height, region.row_end)}, scratch)
          .multiply({region.column_begin, region.column_end});
    }
  }

 private:
  using Format = TileFormat<bz::bf16>;
  static constexpr Index kPanel = graph::kPackedColumns, kGroup = graph::kSmallestGroup;
  static constexpr Index kDepth = 512, kRightWords = Format::steps(kDepth) * Format::kStepWords;
  static constexpr Index kColumns = 4 * kPanel, kSumsStride = kColumns + kLineFloats;

  /// Of a block that stays in the second-level cache.
  static Index most_rows(Index depth) {
    return round_up(smaller((1 << 19) / depth, 255) + 1, kStripLines);
  }

  QuantizedTiles(const QuantizedGemm& gemm, Range rows, std::byte* scratch)
      : gemm_(gemm),
        rows_(rows),
        strip_(Format::steps(gemm.depth) * Format::kStepWords),
        right_(reinterpret_cast<Word*>(scratch)),
        sums_(right_ + kRightWords),
        left_(sums_ + round_up(rows.size(), kStripLines) * kSumsStride) {}

  void multiply(Range columns) const {
    pack_rows();
    for (Index first = columns.begin; first < columns.end; first += kColumns) {
      const Index end = smaller(first + kColumns, columns.end);
      for (Index column = first; column < end; column += kStripLines)
        multiply_strip(column, column + kPanel < columns.end, sums_ + column - first);
      gemm_.finish(gemm_.context, {rows_.begin, rows_.end, first, end}, sums_, kSumsStride);
    }
  }

  void multiply_strip(Index column, bool has_next, Word* sums) const {
    const Index words = gemm_.depth * gemm_.bits / 32 * kPanel;
    TilePrefetcher next(
        has_next ? runs_of(gemm_.words + (column / kPanel + 1) * words, 1, words, 0) : MemoryRuns{},
        Format::steps(gemm_.depth) * round_up(rows_.size(), kStripLines) / kStripLines);
    for (Index first = 0; first < gemm_.depth; first += kDepth) {
      const Index depth = smaller(kDepth, gemm_.depth - first);
      gemm_.bits == 4 ? pack_weights<4>(column, first, depth)
                      : pack_weights<8>(column, first, depth);
      const Word* left = left_ + Format::steps(first) * Format::kStepWords;
      for (Index row = 0; row < rows_.size(); row += kStripLines, left += strip_) {
        const TileSums own{sums + row * kSumsStride, kSumsStride,
                           smaller(kStripLines, rows_.size() - row), kStripLines, first > 0};
        Multiplier::template multiply<Format>(left, right_, 0, depth, own, next);
      }
    }
  }

  void pack_rows() const {
    for (Index row = 0; row < rows_.size(); ++row) {
      const float* from = gemm_.left + (rows_.begin + row) * gemm_.depth;
      const auto rounded = [&](Index k) __attribute__((always_inline)) {
        return bz::round_to_bf16(load(from + k) * load(gemm_.factors + k));
      };
      Word* to = TilePacker<Format, float>::tile_at(left_, strip_, row) + row % kLanes * kLanes;
      for (Index k = 0; k < gemm_.depth; k += Format::kStepDepth, to += Format::kStepWords)
        store(to, upper_halves(rounded(k), rounded(k + kLanes)));
    }
  }

  template <int CodeBits>
  void pack_weights(Index column, Index first, Index depth) const {
    constexpr int kCodes = 32 / CodeBits;
    const Index panel = column / kPanel * gemm_.depth + first;
    for (Index at = 0; at < 2 * depth; at += kGroup) {
      const Index k = at / kGroup / 2 * kGroup, half = at / kGroup % 2;
      const Index lane = column % kPanel + half * kLanes;
      const Word* words = gemm_.words + (panel + k) / kCodes * kPanel + lane;
      const Floats scale =
          load(static_cast<const bz::bf16*>(gemm_.scales) + (panel + k) / kGroup * kPanel + lane);
      const Floats base = scale * -float{1 << (CodeBits - 1)};
      const auto rounded = [&](int position) __attribute__((always_inline)) {
        const int in_word = position % kCodes;
        const Bits shifted = Bits(load_words(words + position / kCodes * kPanel)) >>
                             (in_word % 4 * 8 + in_word / 4 * 4);
        const Floats code = bz::convert<float>(Ints(shifted) & ((1 << CodeBits) - 1));
        return Bits(multiply_add(code, scale, base)) + 0x8000;
      };
      Word* to = right_ + Format::steps(k) * Format::kStepWords + half * kTileWords;
      BRAZE_UNROLL
      for (int pair = 0; pair < kGroup / 2; ++pair) {
        store(to + pair / kLanes * Format::kStepWords + pair % kLanes * kLanes,
              Ints(rounded(2 * pair) >> 16 | (rounded(2 * pair + 1) & 0xffff0000)));
      }
    }
  }

  const QuantizedGemm& gemm_;
  Range rows_;
  Index strip_;
  Word *right_, *sums_, *left_;
};

}  // namespace braze::codegen_cpu::BRAZE_ISA
