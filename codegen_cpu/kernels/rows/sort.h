#pragma once

// A radix sort from the most significant bits, which skips the buckets that hold no wanted place.
// So it also selects: a median or a top-k takes little more than one pass. Short runs are sorted by
// counting, in vectors, the keys that come before each.

#include "codegen_cpu/kernels/row_kernels.h"
#include "codegen_cpu/kernels/simd.h"

namespace braze::codegen_cpu::BRAZE_ISA {

template <class Word>
class RowSorter {
 public:
  RowSorter(const Sort& sort, Index* out, Index first, Index end)
      : sort_(sort), out_(out), first_(first), end_(end) {}

  template <class Value>
  void run(const Value* values, Word* scratch) const {
    const Index room = sort_.length + Sort::kPadding;
    Run all{scratch, scratch + room, sort_.length};
    const Run spare{scratch + 2 * room, scratch + 3 * room, 0};
    read_keys(values, all);
    if (round_up(end_, kLanes) * kFewWanted <= all.count)
      all.count = keep_between(all, 0, bound(all));
    sort(all, spare, 0);
  }

 private:
  using Words = bz::Vec<Word, kLanes>;
  static constexpr Index kLongestCounted = 4 * kLanes;
  static constexpr Index kFewWanted = 16;
  static constexpr int kLeastBits = 4;
  static constexpr int kMostBits = 10;

  /// Equal keys are in the order of their positions.
  struct Run {
    Word* keys;
    Word* positions;
    Index count;

    [[nodiscard]] Run part(Index first, Index end) const {
      return {keys + first, positions + first, end - first};
    }
  };

  BZ_INLINE static Words words_at(const Word* from) { return bz::load<kLanes>(from, bz::All{}); }
  BZ_INLINE static Words lanes() { return bz::iota<Word>(bz::Indices<kLanes>{}); }
  static int bit_width(std::uint64_t x) { return 64 - __builtin_clzll(x); }

  /// A key is an unsigned number that sorts as its value does. Both zeros get one, and all NaNs.
  template <class Value>
  void read_keys(const Value* values, const Run& run) const {
    constexpr Word kSign = Word{1} << (8 * sizeof(Value) - 1);
    const Index stride = sort_.value_stride;
    const Word infinity = sort_.infinity, flip = sort_.flip;
    const auto read = [&](Index at, auto active) __attribute__((always_inline)) {
      Words bits = bz::convert<Word>(
          stride == 1 ? bz::load<kLanes>(values + at, active)
                      : bz::load_strided<kLanes>(values + at * stride, stride, active));
      if (infinity != 0) {
        const Words size = bits & (kSign - 1);
        bits = bz::where(size <= infinity, bz::where(size == bits, kSign + size, kSign - size),
                         kSign | (kSign - 1));
      }
      bz::store(run.keys + at, bits ^ flip, bz::All{});
      bz::store(run.positions + at, lanes() + Word(at), bz::All{});
    };
    Index at = 0;
    for (; at + kLanes <= run.count; at += kLanes) read(at, bz::All{});
    if (at < run.count) read(at, bz::First{run.count - at});
  }

  /// No wanted key is above the largest of the minima of as many groups as there are wanted places.
  [[nodiscard]] Word bound(const Run& run) const {
    const Index part = run.count / kLanes / (round_up(end_, kLanes) / kLanes) * kLanes;
    Words largest = 0;
    for (Index group = 0; group * kLanes < end_; ++group) {
      Words least = ~Word{0};
      for (Index at = group * part; at < (group + 1) * part; at += kLanes)
        least = bz::at_most(least, words_at(run.keys + at));
      largest = bz::at_least(largest, least);
    }
    return __builtin_reduce_max(largest);
  }

  /// Moves the keys from `low` to `high` to the front, and gives their number.
  static Index keep_between(const Run& run, Word low, Word high) {
    Index kept = 0;
    for (Index at = 0; at < run.count; at += kLanes) {
      const auto is_inside = bz::convert<bool>(words_at(run.keys + at) - low <= high - low);
      bz::Unsigned<decltype(is_inside)> bits = 0;
      __builtin_memcpy(&bits, &is_inside, sizeof bits);
      for (unsigned rest = bits & ((1U << smaller(run.count - at, kLanes)) - 1); rest != 0;
           rest &= rest - 1, ++kept) {
        run.keys[kept] = run.keys[at + __builtin_ctz(rest)];
        run.positions[kept] = run.positions[at + __builtin_ctz(rest)];
      }
    }
    return kept;
  }

  /// Here and below, `place` is that of the run's first element in the sorted row.
  void write(const Word* positions, Index count, Index place) const {
    Index* const out = out_;
    const Index stride = sort_.position_stride, end = smaller(place + count, end_);
    _Pragma("clang loop vectorize(disable) unroll(disable)") for (Index at = place < first_ ? first_
                                                                                            : place;
                                                                  at < end; ++at) out[at * stride] =
        static_cast<Index>(positions[at - place]);
  }

  void sort_by_counting(const Run& run, Index place) const {
    Word ranks[kLongestCounted], ordered[kLongestCounted];
    for (Index at = 0; at < run.count; at += kLanes) {
      const Words own = words_at(run.keys + at);
      const Index end = smaller(at + kLanes, run.count);
      Words rank = 0;
      for (Index k = 0; k < at; ++k) rank -= bz::bits_of(run.keys[k] <= own);
      Words later = lanes();
      for (Index k = at; k < end; ++k, later -= 1) {
        const auto follows = bz::reinterpret<bz::Signed<Word>>(later) > 0;
        rank -= bz::bits_of((run.keys[k] < own) | ((run.keys[k] == own) & follows));
      }
      for (Index k = end; k < run.count; ++k) rank -= bz::bits_of(run.keys[k] < own);
      bz::store(ranks + at, rank, bz::All{});
    }
    for (Index k = 0; k < run.count; ++k) ordered[ranks[k]] = run.positions[k];
    write(ordered, run.count, place);
  }

  void sort(const Run& run, const Run& spare, Index place) const {
    run.count <= kLongestCounted ? sort_by_counting(run, place) : sort_by_radix(run, spare, place);
  }

  [[gnu::noinline]] void sort_by_radix(Run run, const Run& spare, Index place) const {
    Words lows = words_at(run.keys + run.count - kLanes), highs = lows;
    for (Index at = 0; at + kLanes <= run.count; at += kLanes) {
      lows = bz::at_most(lows, words_at(run.keys + at));
      highs = bz::at_least(highs, words_at(run.keys + at));
    }
    const Word low = __builtin_reduce_min(lows), span = __builtin_reduce_max(highs) - low;
    if (span == 0) return write(run.positions, run.count, place);
    const int bits =
        static_cast<int>(smaller(kLeastBits + bit_width(run.count / 64 | 1), kMostBits));
    const int shift = bit_width(span) > bits ? bit_width(span) - bits : 0;

    Word starts[1 << kMostBits];
    Index first = 0, last = static_cast<Index>(span >> shift);
    __builtin_memset(starts, 0, (last + 1) * sizeof(Word));
    for (Index k = 0; k < run.count; ++k) ++starts[(run.keys[k] - low) >> shift];
    Index end = place + run.count;
    for (; place + Index(starts[first]) <= first_; ++first) place += starts[first];
    for (; end - Index(starts[last]) >= end_; --last) end -= starts[last];
    if (end - place < run.count) {
      const Word top = Word(last) << shift | ((Word{1} << shift) - 1);
      run.count = keep_between(run, low + (Word(first) << shift), low + (top < span ? top : span));
    }

    for (Index bucket = first, start = 0; bucket <= last; ++bucket) {
      const Word count = starts[bucket];
      starts[bucket] = start;
      start += count;
    }
    for (Index k = 0; k < run.count; ++k) {
      const Word key = run.keys[k], to = starts[(key - low) >> shift]++;
      spare.keys[to] = key;
      spare.positions[to] = run.positions[k];
    }
    if (shift == 0) return write(spare.positions, run.count, place);
    // Each start is now its bucket's end. Small neighbours are sorted as one vector.
    for (Index bucket = first, start = 0; bucket <= last; start = starts[bucket++]) {
      while (bucket < last && Index(starts[bucket + 1]) - start <= kLanes) ++bucket;
      sort(spare.part(start, starts[bucket]), run.part(start, starts[bucket]), place + start);
    }
  }

  const Sort& sort_;
  Index* out_;
  Index first_, end_;
};

inline void sort_row(const Sort& sort, const void* values, Index* positions, Index first, Index end,
                     std::byte* scratch) {
  const auto run = [&]<class Value, class Word>() {
    RowSorter<Word>(sort, positions, first, end)
        .run(static_cast<const Value*>(values), reinterpret_cast<Word*>(scratch));
  };
  const auto with_word = [&]<class Value>() {
    if constexpr (sizeof(Value) < 8) {
      if (sort.word_bytes == 4) return run.operator()<Value, bz::u32>();
    }
    run.operator()<Value, bz::u64>();
  };
  if (sort.value_bytes == 1) return with_word.operator()<bz::u8>();
  if (sort.value_bytes == 2) return with_word.operator()<bz::u16>();
  sort.value_bytes == 4 ? with_word.operator()<bz::u32>() : with_word.operator()<bz::u64>();
}

}  // namespace braze::codegen_cpu::BRAZE_ISA
