#pragma once

// A stable merge sort. A team sorts a tile of a row in LDS, and further passes merge the tiles. For
// top-k, a tile keeps only its first k items, and further passes sort what is left.

#include "codegen_gpu/prelude/arithmetic.h"
#include "codegen_gpu/prelude/memory.h"
#include "codegen_gpu/prelude/team.h"

namespace bz {

// A key as an unsigned number of the same order, and where it was. No two items of a row are equal,
// so any sort of them is stable.
template <class Bits>
struct alignas(2 * sizeof(Bits)) SortItem {
  Bits position, key;

  static BZ_INLINE SortItem last() { return {~Bits{0}, ~Bits{0}}; }

  // NaN is the largest value, and the two zeros are the same.
  template <bool kDescending, class T>
  static BZ_INLINE SortItem of(T value, i64 position) {
    constexpr Bits kTop = Bits{1} << (8 * sizeof(Bits) - 1);
    Bits key;
    if constexpr (kIsFloat<T>) {
      const Bits bits = value == 0 ? 0 : reinterpret<Bits>(value);
      key = value != value ? ~Bits{0} : bits & kTop ? ~bits : bits | kTop;
    } else {
      key = kIsSigned<T> ? Bits(value) ^ kTop : Bits(value);
    }
    return {Bits(position), kDescending ? ~key : key};
  }

  BZ_INLINE bool operator<(SortItem other) const {
    if constexpr (sizeof(Bits) == 4) {
      return (u64(key) << 32 | position) < (u64(other.key) << 32 | other.position);
    } else {
      return key < other.key || (key == other.key && position < other.position);
    }
  }
};

// A team of kTeam threads has a tile of kEach items for each.
template <class Bits, int kTeam, int kEach>
struct Sorter {
  using Item = SortItem<Bits>;
  using Row = Team<kTeam, 1>;
  static constexpr int kTile = kTeam * kEach;

  // Sorts the `count` items that `read` gives by position, and hands the first `kept` to `write`.
  template <class Read, class Write>
  static BZ_INLINE void sort_tile(int count, int kept, Read read, Write write) {
    Item* tile = (Item*)lds + Row::slot() * kTeam * (kEach + 1);
    // The gaps put the runs of neighbouring threads in different banks.
    const auto at = [&](u32 place) -> Item& { return tile[place + place / kEach]; };
    const int own = Row::member() * kEach;

    Vec<Item, kEach> items;
    BZ_UNROLL
    for (int i = 0; i < kEach; ++i) {
      const int place = i * kTeam + Row::member();
      items[i] = place < count ? read(place) : Item::last();
    }
    sort_in_registers(items);
    _Pragma("unroll 1") for (int run = kEach;; run *= 2) {
      BZ_UNROLL
      for (int i = 0; i < kEach; ++i) at(own + i) = items[i];
      __syncthreads();
      if (run == kTile) break;
      const int start = own & -2 * run, length = smaller(run, kept);
      if (own - start < kept) items = merged(at, start, length, start + run, length, own - start);
      __syncthreads();
    }
    for (int place = Row::member(); place < smaller(count, kept); place += kTeam)
      write(place, at(place));
  }

  // Makes one tile of the pass that merges pairs of sorted runs, in a row of `count` items.
  template <class Write>
  static BZ_INLINE void merge_tile(const Item* row, i64 count, i64 run, i64 first, Write write) {
    const i64 own = first + Row::member() * kEach, start = own & -2 * run;
    if (own >= count) return;
    const i64 second = min(start + run, count);
    const auto items = merged([&](i64 place) { return row[place]; }, start, second - start, second,
                              min(run, count - second), own - start);
    BZ_UNROLL
    for (int i = 0; i < kEach; ++i) {
      if (own + i < count) write(own + i - first, items[i]);
    }
  }

 private:
  static BZ_INLINE void sort_in_registers(Vec<Item, kEach>& items) {
    BZ_UNROLL
    for (int round = 0; round < kEach; ++round) {
      BZ_UNROLL
      for (int i = round % 2; i + 1 < kEach; i += 2) {
        const Item a = items[i], b = items[i + 1];
        items[i] = choose(b < a, b, a);
        items[i + 1] = choose(b < a, a, b);
      }
    }
  }

  // By field, or the compiler would choose between addresses and keep the items in memory.
  static BZ_INLINE Item choose(bool first, Item a, Item b) {
    return {first ? a.position : b.position, first ? a.key : b.key};
  }

  // The kEach items that follow the first `skipped` when two sorted runs are merged. A binary
  // search along the merge path finds where in each run they start.
  template <class At, class Index>
  static BZ_INLINE Vec<Item, kEach> merged(At at, Index first, Index first_count, Index second,
                                           Index second_count, Index skipped) {
    Index low = larger<Index>(skipped - second_count, 0), high = smaller(skipped, first_count);
    while (low < high) {
      const Index middle = (low + high) >> 1;
      if (at(first + middle) < at(second + skipped - 1 - middle)) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    const auto head = [&](Index place, Index end) {
      Item item = Item::last();
      if (place < end) item = at(place);
      return item;
    };
    const Index first_end = first + first_count, second_end = second + second_count;
    Index a = first + low, b = second + skipped - low;
    Item of_first = head(a, first_end), of_second = head(b, second_end);
    Vec<Item, kEach> items;
    BZ_UNROLL
    for (int i = 0; i < kEach; ++i) {
      const bool takes_second = of_second < of_first;
      items[i] = choose(takes_second, of_second, of_first);
      a += !takes_second;
      b += takes_second;
      const Item next = head(takes_second ? b : a, takes_second ? second_end : first_end);
      of_first = choose(takes_second, of_first, next);
      of_second = choose(takes_second, next, of_second);
    }
    return items;
  }
};

}  // namespace bz
