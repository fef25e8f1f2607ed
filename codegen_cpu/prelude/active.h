#pragma once

// Which lanes of a vector take part in a memory access or an update.

#include "codegen_cpu/prelude/vector.h"

namespace bz {

struct All {};

struct First {
  i64 count;  // From 1 to the number of lanes.
};

template <int N>
struct Some {
  Vec<i32, N> mask;  // 0 or -1.
};

template <int N, class Active>
BZ_INLINE Vec<i32, N> lane_mask(Active active) {
  if constexpr (__is_same(Active, All) || (__is_same(Active, First) && N == 1)) {
    return -1;
  } else if constexpr (__is_same(Active, First)) {
    return iota<i32>(Indices<N>{}) < i32(active.count);
  } else {
    return active.mask;
  }
}

template <class Active, int N>
BZ_INLINE Some<N> also(Active active, Vec<u8, N> condition) {
  return {lane_mask<N>(active) & __builtin_convertvector(condition != 0, Vec<i32, N>)};
}

template <class Active, class T, int N>
BZ_INLINE Vec<T, N> keep(Active active, Vec<T, N> updated, Vec<T, N> old) {
  return where(lane_mask<N>(active), updated, old);
}

}  // namespace bz
