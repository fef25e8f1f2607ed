#pragma once

#include "codegen_cpu/kernels/tiles/format.h"

// Makes strips of tiles from operands in any layout. The depth is padded with zeros. Spare lines
// hold anything, and nothing uses their sums.

namespace braze::codegen_cpu::BRAZE_ISA {

inline constexpr Index kVectorBytes = sizeof(Ints);

/// AMX takes denormals for zeros. With both operands scaled by this, no term is one, and no product
/// that float32 could hold.
inline constexpr float kSplitScale = 0x1p24F;

/// Replaces `count` bytes of `into`, from byte `first` on, by those at `from`.
BZ_INLINE Ints insert_bytes(Ints into, Index first, const void* from, Index count) {
#if defined(__AVX512F__)
  using Bytes = bz::Native<char, kVectorBytes>;
  const std::uint64_t mask = __builtin_ia32_bzhi_di(~0ULL, count) << first;
  const auto* start =
      reinterpret_cast<const Bytes*>(reinterpret_cast<std::uintptr_t>(from) - first);
  return Ints(__builtin_ia32_loaddquqi512_mask(start, Bytes(into), mask));
#else
  if (count > 0) __builtin_memcpy(reinterpret_cast<char*>(&into) + first, from, count);
  return into;
#endif
}

/// A vector of the first `count` elements, and zeros. `count` may be out of range on either side.
template <class T>
BZ_INLINE Ints load_elements(const T* from, Index count) {
  const Index bytes = count * Index{sizeof(T)};
  return bytes >= kVectorBytes ? load_words(from)
                               : insert_bytes(Ints{}, 0, from, bytes < 0 ? 0 : bytes);
}

template <int... I>
BZ_INLINE Ints upper_halves(Bits low, Bits high, bz::Sequence<int, I...> /*positions*/) {
  using Halves = bz::Vec<std::uint16_t, 2 * kLanes>;
  return Ints(__builtin_shufflevector(Halves(low), Halves(high), (2 * I + 1)...));
}
BZ_INLINE Ints upper_halves(Bits low, Bits high) {
  return upper_halves(low, high, bz::Indices<2 * kLanes>{});
}

/// The upper halves of the lanes are the terms of `x` in bfloat16. Three terms add up to it
/// exactly.
template <int Terms>
BZ_INLINE void split(Floats x, Bits (&terms)[Terms]) {
  if constexpr (Terms == 1) {
    terms[0] = bz::round_to_bf16(x);
  } else {
    x *= kSplitScale;
    BRAZE_UNROLL
    for (int k = 0; k + 1 < Terms; ++k) {
      terms[k] = (Bits(x) + 0x8000) & 0xffff0000;
      x -= Floats(terms[k]);
    }
    terms[Terms - 1] = Bits(x);
  }
}

/// Lines of an operand: rows of the left one, or columns of the right one.
template <class Source>
struct Lines {
  const Source* first;
  Index count, stride;
  Index depth, depth_stride;  ///< One of the two strides is 1.
};

/// `Source` is as wide as the format's elements, or is float32.
template <class Format, class Source>
class TilePacker {
 public:
  /// The right operand is packed with lines `InLanes`.
  template <bool InLanes, class Fetch>
  [[gnu::noinline]] static void pack(const Lines<Source> lines, Word* strips, Index strip_stride,
                                     Fetch& fetch_some) {
    const Index steps = Format::steps(lines.depth);
    const bool runs_along = lines.depth_stride == 1;
    const auto pack_tile = [&](Index line, Index step) __attribute__((always_inline)) {
      Word* tile = tile_at(strips, strip_stride, line) + step * Format::kStepWords;
      const Index at = step * Format::kStepDepth;
      const Source* from = lines.first + line * lines.stride + at * lines.depth_stride;
      const auto fill = [&](Index count, Index depth) __attribute__((always_inline)) {
        runs_along ? fill_along(from, lines.stride, count, depth, tile)
                   : fill_across(from, lines.depth_stride, count, depth, tile);
      };
      const bool is_whole = line + kLanes <= lines.count && at + Format::kStepDepth <= lines.depth;
      is_whole ? fill(kLanes, Format::kStepDepth) : fill(lines.count - line, lines.depth - at);
      if (runs_along == InLanes) transpose(tile);
      fetch_some();
    };
    // In the order of memory.
    const Index tiles = round_up(lines.count, kLanes) / kLanes;
    for (Index outer = 0; outer < (runs_along ? tiles : steps); ++outer) {
      for (Index inner = 0; inner < (runs_along ? steps : tiles); ++inner)
        pack_tile((runs_along ? outer : inner) * kLanes, runs_along ? inner : outer);
    }
  }

  /// Writes one row of left tiles from pieces of any length.
  class RowWriter {
   public:
    RowWriter(Word* strips, Index strip_stride, Index row)
        : to_(tile_at(strips, strip_stride, row) + row % kLanes * kLanes) {}

    BZ_INLINE void append(const Source* from, Index count) {
      const auto* bytes = reinterpret_cast<const char*>(from);
      Index rest = count * Index{sizeof(Source)};
      if (filled_ > 0) {
        const Index piece = smaller(rest, kVectorBytes - filled_);
        open_ = insert_bytes(open_, filled_, bytes, piece);
        if ((filled_ += piece) < kVectorBytes) return;
        take(open_);
        bytes += piece;
        rest -= piece;
      }
      for (; rest >= kVectorBytes; rest -= kVectorBytes, bytes += kVectorBytes)
        take(load_words(bytes));
      if ((filled_ = rest) > 0) open_ = insert_bytes(Ints{}, 0, bytes, rest);
    }

    BZ_INLINE void finish() {
      if (filled_ > 0) take(open_);
      if (holds_one_) take(Ints{});
    }

   private:
    BZ_INLINE void take(Ints vector) {
      if (kNarrows && (holds_one_ = !holds_one_)) {
        held_ = vector;
        return;
      }
      store_along(kNarrows ? held_ : vector, vector, to_);
      to_ += Format::kStepWords;
    }

    Word* to_;
    Ints open_{}, held_{};
    Index filled_ = 0;  ///< Bytes of `open_`.
    bool holds_one_ = false;
  };

  /// Turns the tiles of each term from left ones into right ones, or back.
  BZ_INLINE static void transpose(Word* tile) {
    for (int term = 0; term < Format::kTerms; ++term, tile += Format::kTermWords) {
      Floats rows[kLanes];
      BRAZE_UNROLL
      for (int k = 0; k < kLanes; ++k) rows[k] = Floats(load_words(tile + k * kLanes));
      bz::transpose<kLanes>(rows);
      BRAZE_UNROLL
      for (int k = 0; k < kLanes; ++k) store(tile + k * kLanes, Ints(rows[k]));
    }
  }

  template <class W>
  BZ_INLINE static W* tile_at(W* strips, Index strip_stride, Index line) {
    return strips + line / kStripLines * strip_stride + line / kLanes % 2 * kTileWords;
  }

 private:
  static constexpr bool kNarrows = __is_same(Source, float);

  /// Stores a row of a left tile. Only float32 needs a `second` vector for that.
  BZ_INLINE static void store_along(Ints first, Ints second, Word* row) {
    if constexpr (kNarrows) {
      store_terms(first, second, row, [](Bits a, Bits b) { return upper_halves(a, b); });
    } else {
      store(row, first);
    }
  }

  template <class Join>
  BZ_INLINE static void store_terms(Ints first, Ints second, Word* row, const Join& join) {
    Bits a[Format::kTerms];
    Bits b[Format::kTerms];
    split(Floats(first), a);
    split(Floats(second), b);
    BRAZE_UNROLL
    for (int k = 0; k < Format::kTerms; ++k) store(row + k * Format::kTermWords, join(a[k], b[k]));
  }

  /// Makes a left tile, from lines that are contiguous.
  BZ_INLINE static void fill_along(const Source* from, Index stride, Index count, Index depth,
                                   Word* tile) {
#pragma unroll 4
    for (Index k = 0; k < kLanes; ++k, from += stride) {
      const Index own = k < count ? depth : 0;
      store_along(load_elements(from, own),
                  kNarrows ? load_elements(from + kLanes, own - kLanes) : Ints{},
                  tile + k * kLanes);
    }
  }

  /// Makes a right tile, from lines that are neighbours.
  BZ_INLINE static void fill_across(const Source* from, Index stride, Index count, Index depth,
                                    Word* tile) {
    const auto lanes_at = [&](Index k) __attribute__((always_inline)) {
      const auto* row = reinterpret_cast<const bz::Unsigned<Source>*>(from + k * stride);
      if (k >= depth) return Ints{};
      return bz::convert<std::int32_t>(count >= kLanes ? bz::load<kLanes>(row, bz::All{})
                                                       : bz::load<kLanes>(row, bz::First{count}));
    };
#pragma unroll 4
    for (Index k = 0; k < Format::kStepDepth; k += Format::kPerWord, tile += kLanes) {
      if constexpr (kNarrows) {
        store_terms(lanes_at(k), lanes_at(k + 1), tile,
                    [](Bits a, Bits b) { return Ints(a >> 16 | (b & 0xffff0000)); });
      } else {
        Bits words{};
        BRAZE_UNROLL
        for (unsigned part = 0; part < Format::kPerWord; ++part)
          words |= Bits(lanes_at(k + part)) << unsigned{8 * sizeof(Source)} * part;
        store(tile, Ints(words));
      }
    }
  }
};

}  // namespace braze::codegen_cpu::BRAZE_ISA
