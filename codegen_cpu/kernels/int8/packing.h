#pragma once

#include "codegen_cpu/kernels/gemm/rows.h"
#include "codegen_cpu/kernels/transpose.h"

// The operands of an integer GEMM as words of four bytes, which run over channels within taps
// and end in zeros. A panel has a row for each word.

namespace braze::codegen_cpu::BRAZE_ISA {

inline constexpr int kIntegerVectors = kLanes == 16 ? 4 : 2;
inline constexpr Index kIntegerPanel = kIntegerVectors * kLanes;

using Word [[gnu::may_alias]] = std::int32_t;

BZ_INLINE Index words_of(const Gemm& gemm) { return (gemm.taps * gemm.channels + 3) / 4; }
BZ_INLINE void store(Word* to, Ints words) { __builtin_memcpy(to, &words, sizeof words); }

/// Returns how many words of these kLanes columns it has done: those that need no gathering.
inline Index pack_whole_words(const Gemm& gemm, const std::int8_t* first, Index columns, Word* to) {
  const Index whole = gemm.taps * gemm.channels / 4;
  const Index down = gemm.right_channel_stride;
  if (down == 1 && (gemm.taps == 1 || gemm.right_tap_stride == gemm.channels)) {
    const float* lines[kLanes];
    for (int k = 0; k < kLanes; ++k)
      lines[k] = reinterpret_cast<const float*>(first +
                                                smaller(k, columns - 1) * gemm.right_column_stride);
    const Index vectors = whole / kLanes * kLanes;
    transpose_lines(lines, vectors,
                    [=](Index k, Floats words) { store(to + k * kIntegerPanel, Ints(words)); });
    return vectors;
  }
  if (gemm.taps > 1 || gemm.right_column_stride != 1) return 0;
  const auto* row = reinterpret_cast<const std::uint8_t*>(first);
  for (Index word = 0; word < whole; ++word) {
    Bits words{};
    BRAZE_UNROLL
    for (int byte = 0; byte < 4; ++byte, row += down)
      words |= Bits(load_bytes(row, columns)) << (8 * byte);
    store(to + word * kIntegerPanel, Ints(words));
  }
  return whole;
}

inline void pack_integer_panel(const Gemm& gemm, Index column, Word* panel) {
  for (Index lane = 0; lane < kIntegerPanel; lane += kLanes) {
    const Index columns = smaller(kLanes, gemm.columns - column - lane);
    const auto* first = static_cast<const std::int8_t*>(gemm.right) +
                        (columns > 0 ? column + lane : 0) * gemm.right_column_stride;
    const Index done = columns > 0 ? pack_whole_words(gemm, first, columns, panel + lane) : 0;
    for (Index word = done; word < words_of(gemm); ++word)
      store(panel + word * kIntegerPanel + lane, Ints{});
    for (Index k = 4 * done; k < gemm.taps * gemm.channels; ++k) {
      const std::int8_t* from = first + k / gemm.channels * gemm.right_tap_stride +
                                k % gemm.channels * gemm.right_channel_stride;
      auto* to = reinterpret_cast<std::int8_t*>(panel + k / 4 * kIntegerPanel + lane) + k % 4;
      for (Index j = 0; j < columns; ++j) to[4 * j] = from[j * gemm.right_column_stride];
    }
  }
}

/// Copies rows of the left operand, one after the other, with their padding.
class RowGatherer {
 public:
  RowGatherer(const Gemm& gemm, Index row) : gemm_(gemm), cursor_(gemm, row) {
    const Windows* windows = gemm.windows;
    if (gemm.taps > 1 && windows->last_axis_taps > 1 &&
        windows->tap_offsets[1] - windows->tap_offsets[0] == gemm.channels) {
      joined_ = windows->last_axis_taps;
    }
  }

  /// The next row's bytes: where they lie, if they are whole vectors there, or else in `to`.
  BZ_INLINE const Word* next(Word* to, bool must_copy) {
    const RowOf<std::uint8_t> row = cursor_.next();
    const Index channels = gemm_.channels;
    const Index stride = gemm_.left_channel_stride;
    if (!must_copy && gemm_.taps == 1 && (row.taps & 1) != 0 && stride == 1 &&
        channels % sizeof(Ints) == 0)
      return reinterpret_cast<const Word*>(row.start + tap_offset(gemm_, 0));
    to[words_of(gemm_) - 1] = 0;
    auto* bytes = reinterpret_cast<std::uint8_t*>(to);
    if (stride != 1) {
      for (Index k = 0; k < channels; ++k) bytes[k] = row.start[k * stride];
      return to;
    }
    const std::uint64_t run = ~0ULL >> (64 - joined_);
    for (Index first = 0; first < gemm_.taps; first += joined_) {
      if (((row.taps >> first) & run) == run) {
        copy(bytes, row.start + tap_offset(gemm_, first), joined_ * channels);
        bytes += joined_ * channels;
        continue;
      }
      for (Index tap = first; tap < first + joined_; ++tap, bytes += channels) {
        if ((row.taps >> tap) & 1) {
          copy(bytes, row.start + tap_offset(gemm_, tap), channels);
        } else {
          __builtin_memset(bytes, gemm_.left_fill, channels);
        }
      }
    }
    return to;
  }

 private:
  /// A filter's row of an RGB image is too short to be worth a call.
  BZ_INLINE static void copy(std::uint8_t* to, const std::uint8_t* from, Index count) {
    constexpr Index kHalf = 16;
    if (count < kHalf || count > 2 * kHalf) {
      __builtin_memcpy(to, from, count);
      return;
    }
    __builtin_memcpy(to, from, kHalf);
    __builtin_memcpy(to + count - kHalf, from + count - kHalf, kHalf);
  }

  const Gemm& gemm_;
  CursorOf<std::uint8_t> cursor_;
  Index joined_ = 1;  ///< Taps that follow each other in memory.
};

}  // namespace braze::codegen_cpu::BRAZE_ISA
