#pragma once

#include "codegen_cpu/kernels/int8/excess.h"

// Matmuls and convolutions of 8-bit integers. A block of rows is gathered at its whole depth, and
// meets one panel after the other.

namespace braze::codegen_cpu::BRAZE_ISA {

inline constexpr int kIntegerRows = 6;

/// One more row follows the words of a panel that is packed beforehand. It starts with whether all
/// pairs are small.
BZ_INLINE Index packed_offset(const Gemm& gemm, Index column) {
  return column * (words_of(gemm) + 1);
}
BZ_INLINE const Word* packed_panel(const Gemm& gemm, Index column) {
  return static_cast<const Word*>(gemm.packed) + packed_offset(gemm, column);
}

inline void prepack_integers(const Gemm& gemm, const Blocking& /*blocking*/, Index column,
                             void* packed) {
  Word* panel = static_cast<Word*>(packed) + packed_offset(gemm, column);
  pack_integer_panel(gemm, column, panel);
  const Index count = words_of(gemm) * kIntegerPanel;
  const auto* bytes = reinterpret_cast<const std::int8_t*>(panel);
  Index at = 0;
  while (at < 4 * count && ByteDot::are_small(bytes[at], bytes[at + 1])) at += 2;
  panel[count] = at == 4 * count ? 1 : 0;
}

inline bool has_small_pairs(const Gemm& gemm, const Region& region) {
  if (gemm.packed == nullptr) return false;
  for (Index column = region.column_begin; column < region.column_end; column += kIntegerPanel) {
    if (packed_panel(gemm, column)[words_of(gemm) * kIntegerPanel] == 0) return false;
  }
  return true;
}

/// Walks the next panel while the tiles use this one.
struct NextPanel {
  const char* at;
  Index pace;
};

template <class Dot, int Rows>
[[gnu::noinline]] void multiply_integers(const Word* left, Index left_stride, Index tiles,
                                         const Word* panel, Index steps, Word* sums,
                                         Index sums_stride, NextPanel next) {
  constexpr int kUnrolled = 4;
  for (; tiles > 0; --tiles, left += Rows * left_stride, sums += Rows * sums_stride) {
    Ints tile[Rows][kIntegerVectors];
    const Word* lines[Rows];
    BRAZE_UNROLL
    for (int row = 0; row < Rows; ++row) {
      lines[row] = left + row * left_stride;
      BRAZE_UNROLL
      for (int v = 0; v < kIntegerVectors; ++v) tile[row][v] = Ints{};
    }
    const Word* right = panel;
    const auto step = [&](Index k) __attribute__((always_inline)) {
      Ints columns[kIntegerVectors];
      BRAZE_UNROLL
      for (int v = 0; v < kIntegerVectors; ++v, right += kLanes) columns[v] = load_words(right);
      BRAZE_UNROLL
      for (int row = 0; row < Rows; ++row) {
        const Ints word = lines[row][k] + Ints{};
        BRAZE_UNROLL
        for (int v = 0; v < kIntegerVectors; v += 2)
          Dot::accumulate(tile[row] + v, word, columns + v);
      }
    };
    Index k = 0;
    for (const Index whole = steps & -kUnrolled; k < whole; k += kUnrolled, next.at += next.pace) {
      hide(k);
      prefetch(next.at);
      BRAZE_UNROLL
      for (int ahead = 0; ahead < kUnrolled; ++ahead) step(k + ahead);
    }
    for (; k < steps; ++k) step(k);
    BRAZE_UNROLL
    for (int at = 0; at < Rows * kIntegerVectors; ++at) {
      store(sums + at / kIntegerVectors * sums_stride + at % kIntegerVectors * kLanes,
            tile[at / kIntegerVectors][at % kIntegerVectors]);
    }
  }
}

template <class Dot>
class IntegerGemm {
 public:
  /// The parts of a thread's scratch memory, as offsets in words. The left rows come first.
  struct Parts {
    Parts(const Gemm& gemm, const Blocking& blocking)
        : words(words_of(gemm)),
          // An odd number of cache lines, with room for a vector that runs past the end.
          line(round_up(words * Dot::kPlanes + kLanes, kLineFloats) | kLineFloats),
          gathered(blocking.streamed * line),
          packed(gathered + line),
          planes(packed + round_up(words * kIntegerPanel, kLineFloats)),
          sums(planes + round_up(words * Dot::kPlanes * kIntegerPanel, kLineFloats)),
          totals(sums + blocking.streamed * blocking.packed),
          excess(totals + blocking.streamed),
          end(excess + Excess::scratch_words(blocking.streamed, words)) {}

    Index words, line, gathered, packed, planes, sums, totals, excess, end;
  };

  IntegerGemm(const Gemm& gemm, const Blocking& blocking, std::byte* scratch)
      : gemm_(gemm),
        blocking_(blocking),
        parts_(gemm, blocking),
        scratch_(reinterpret_cast<Word*>(scratch)) {}

  /// Returns the first row that it has not done, which only too much excess can make less than all.
  Index run(const Region& region, bool takes_excess = false) {
    for (Index c = region.column_begin; gemm_.right_zeros && c < region.column_end; ++c)
      has_zeros_ |= gemm_.right_zeros[c] != 0;
    RowGatherer gatherer(gemm_, region.row_begin);
    for (Index row = region.row_begin; row < region.row_end; row += blocking_.streamed) {
      const Index rows = smaller(blocking_.streamed, region.row_end - row);
      excess_.clear();
      for (Index k = 0; k < rows; ++k) take_row(gatherer, k);
      for (Index k = 0; takes_excess && k < rows; ++k) {
        if (!excess_.take_from(scratch_ + k * parts_.line, parts_.words, k)) return row;
      }
      for (Index column = region.column_begin; column < region.column_end;
           column += blocking_.packed)
        run_block({row, row + rows, column, smaller(column + blocking_.packed, region.column_end)});
    }
    return region.row_end;
  }

 private:
  BZ_INLINE void take_row(RowGatherer& gatherer, Index k) const {
    constexpr bool kSplits = Dot::kPlanes > 1;
    Word* line = scratch_ + k * parts_.line;
    const Word* words = gatherer.next(kSplits ? scratch_ + parts_.gathered : line, !kSplits);
    const Index count = parts_.words;
    if constexpr (kSplits) {
      for (int plane = 0; plane < Dot::kPlanes; ++plane, line += count) {
        for (Index at = 0; at < count; at += kLanes)
          store(line + at, Dot::left_plane(load_words(words + at), plane));
      }
    }
    if (has_zeros_) {
      std::int32_t total = 0;
      for (Index at = 0; at < 4 * count; ++at)
        total += reinterpret_cast<const std::uint8_t*>(words)[at];
      scratch_[parts_.totals + k] = total;
    }
  }

  [[nodiscard]] const Word* panel_at(Index column) const {
    const Word* words = scratch_ + parts_.packed;
    if (gemm_.packed != nullptr) {
      words = packed_panel(gemm_, column);
    } else {
      pack_integer_panel(gemm_, column, scratch_ + parts_.packed);
    }
    if constexpr (Dot::kPlanes > 1) {
      Word* planes = scratch_ + parts_.planes;
      const Index count = parts_.words * kIntegerPanel;
      for (Index at = 0; at < count; at += kLanes) {
        const auto own = load_words(words + at);
        BRAZE_UNROLL
        for (int plane = 0; plane < Dot::kPlanes; ++plane)
          store(planes + plane * count + at, Dot::right_plane(own, plane));
      }
      return planes;
    }
    return words;
  }

  [[nodiscard]] NextPanel after(Index column, Index tiles) const {
    const Index next = column + kIntegerPanel;
    const Index pace = smaller((16 * kIntegerPanel / Dot::kPlanes + tiles - 1) / tiles, 64);
    if (next >= gemm_.columns) return {static_cast<const char*>(gemm_.left), 0};
    if (gemm_.packed != nullptr)
      return {reinterpret_cast<const char*>(packed_panel(gemm_, next)), pace};
    return {static_cast<const char*>(gemm_.right) + next * gemm_.right_column_stride, pace};
  }

  void multiply_panel(Index column, Index rows, Word* to) const {
    const Word* panel = panel_at(column);
    const Index stride = blocking_.packed;
    const Index tiles = rows / kIntegerRows;
    const Index done = tiles * kIntegerRows;
    const Index steps = parts_.words * Dot::kPlanes;
    multiply_integers<Dot, kIntegerRows>(scratch_, parts_.line, tiles, panel, steps, to, stride,
                                         after(column, tiles > 0 ? tiles : 1));
    if (done < rows) {
      with_constant<kIntegerRows - 1>(rows - done, [&]<int Rows>() {
        multiply_integers<Dot, Rows>(scratch_ + done * parts_.line, parts_.line, 1, panel, steps,
                                     to + done * stride, stride,
                                     {reinterpret_cast<const char*>(panel), 0});
      });
    }
    excess_.multiply(panel, to, stride);
  }

  void run_block(const Region& block) const {
    const Index rows = block.row_end - block.row_begin;
    const Index stride = blocking_.packed;
    Word* sums = scratch_ + parts_.sums;
    for (Index column = block.column_begin; column < block.column_end; column += kIntegerPanel)
      multiply_panel(column, rows, sums + column - block.column_begin);
    for (Index row = 0; has_zeros_ && row < rows; ++row) {
      for (Index column = block.column_begin; column < block.column_end; ++column) {
        Word& sum = sums[row * stride + column - block.column_begin];
        sum = static_cast<Word>(sum -
                                Index{gemm_.right_zeros[column]} * scratch_[parts_.totals + row]);
      }
    }
    gemm_.finish(gemm_.context, block, sums, stride);
  }

  const Gemm& gemm_;
  const Blocking& blocking_;
  Parts parts_;
  Word* scratch_;
  Excess excess_{scratch_ + parts_.excess};
  bool has_zeros_ = false;
};

template <class Dot>
inline constexpr GemmKernel kInteger{
    kIntegerPanel,
    kIntegerPanel,
    2 * kIntegerRows,
    [](const Gemm& gemm, const Blocking& blocking) -> std::size_t {
      return typename IntegerGemm<Dot>::Parts(gemm, blocking).end * sizeof(Word);
    },
    [](const Gemm& gemm, const Blocking& blocking, const Region& region, std::byte* scratch) {
      Region rest = region;
      if constexpr (Dot::kPlanes > 1) {
        rest.row_begin = IntegerGemm<ByteDot>(gemm, blocking, scratch)
                             .run(region, !has_small_pairs(gemm, region));
      }
      if (rest.row_begin < rest.row_end) IntegerGemm<Dot>(gemm, blocking, scratch).run(rest);
    },
    prepack_integers,
    nullptr};

}  // namespace braze::codegen_cpu::BRAZE_ISA
