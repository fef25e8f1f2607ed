#pragma once

// A stable merge sort in which each thread moves one element, and each pass is a launch.

#include "codegen_gpu/prelude/arithmetic.h"
#include "codegen_gpu/prelude/memory.h"

namespace bz {

// One row of `count` keys. An order is a list of their positions.
template <class T, bool kDescending>
struct Sorting {
  const T* keys;
  i64 stride, count;

  struct Move {
    i64 position, place;
  };

  // Pass 0 sorts runs of `first_run` keys. Each later pass merges pairs of the runs in `order`.
  BZ_INLINE Move move(i64 at, i64 pass, i64 first_run, const i64* order) const {
    if (pass == 0) {
      const i64 start = at & -first_run;
      i64 place = start;
      for (i64 other = start; other < min(start + first_run, count); ++other)
        place += precedes(other, at);
      return {at, place};
    }
    const i64 run = first_run << (pass - 1), position = order[at];
    const i64 other_start = min((at & -run) ^ run, count);
    i64 low = other_start, high = min(other_start + run, count);
    while (low < high) {
      const i64 middle = (low + high) >> 1;
      if (precedes(order[middle], position)) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return {position, (at & ~run) + low - other_start};
  }

 private:
  // NaN is the largest value.
  static BZ_INLINE bool is_less(Reg<T> a, Reg<T> b) { return a < b || (a == a && b != b); }

  BZ_INLINE bool precedes(i64 first, i64 second) const {
    const auto a = load<1>(keys + first * stride, All{})[0],
               b = load<1>(keys + second * stride, All{})[0];
    return is_less(a, b) ? !kDescending : is_less(b, a) ? kDescending : first < second;
  }
};

}  // namespace bz
