#pragma once

#include "codegen_cpu/kernels/int8/dots.h"
#include "codegen_cpu/kernels/int8/packing.h"

namespace braze::codegen_cpu::BRAZE_ISA {

/// Makes ByteDot exact for any right operand. Two left bytes cannot saturate unless their sum is
/// above 256, which is rare after a ReLU. A word with such a pair leaves its odd bytes here, and
/// they are multiplied by themselves.
class Excess {
 public:
  /// With more, widening everything is faster.
  static constexpr Index capacity(Index rows, Index words) { return (rows + 8) * words / 8; }
  static constexpr Index scratch_words(Index rows, Index words) {
    return kFields * (capacity(rows, words) + words);
  }

  explicit Excess(Word* scratch) : first_(scratch), end_(scratch) {}

  void clear() { end_ = first_; }

  /// False if the rows so far have too much.
  BZ_INLINE bool take_from(Word* line, Index words, Index row) {
    for (Index at = 0; at < words; at += kLanes) {
      if (!bz::any_lane(large_pairs(Bits(load_words(line + at))))) continue;
      for (Index k = at; k < smaller(at + kLanes, words); ++k) {
        if (large_pairs(static_cast<std::uint32_t>(line[k])) == 0) continue;
        *end_++ = static_cast<Word>(row);
        *end_++ = static_cast<Word>(k);
        *end_++ = line[k] & ~kEvenBytes;
        line[k] &= kEvenBytes;
      }
    }
    return end_ - first_ <= kFields * capacity(row, words);
  }

  void multiply(const Word* panel, Word* sums, Index stride) const {
    for (const Word* entry = first_; entry < end_; entry += kFields) {
      BRAZE_UNROLL
      for (Index lane = 0; lane < kIntegerPanel; lane += 2 * kLanes) {
        Word* to = sums + entry[0] * stride + lane;
        const Word* from = panel + entry[1] * kIntegerPanel + lane;
        Ints own[] = {load_words(to), load_words(to + kLanes)};
        const Ints columns[] = {load_words(from), load_words(from + kLanes)};
        ByteDot::accumulate(own, entry[2] + Ints{}, columns);
        store(to, own[0]);
        store(to + kLanes, own[1]);
      }
    }
  }

 private:
  static constexpr Index kFields = 3;  ///< The row, the position in it, and the odd bytes.
  static constexpr int kEvenBytes = 0x00ff00ff;

  template <class Words>
  BZ_INLINE static Words large_pairs(Words words) {
    return ((words & kEvenBytes) + (words >> 8 & kEvenBytes) + kEvenBytes) & 0x02000200;
  }

  Word* first_;
  Word* end_;
};

}  // namespace braze::codegen_cpu::BRAZE_ISA
