#pragma once

// Loads and stores. Inactive lanes touch no memory, and load as 0.

#include "codegen_cpu/prelude/active.h"
#include "codegen_cpu/prelude/convert.h"
#include "codegen_cpu/prelude/masked.h"

namespace bz {

template <class V>
struct __attribute__((packed, may_alias)) Unaligned {
  V value;
};

template <int N, class T, class Active>
BZ_INLINE Vec<Reg<T>, N> load(const T* p, Active active) {
  if constexpr (__is_same(Active, All)) {
    return widen<T, N>(((const Unaligned<Vec<Stored<T>, N>>*)p)->value);
  } else {
    return widen<T, N>(load_masked((const Stored<T>*)p, lane_mask<N>(active)));
  }
}

template <class T, int N, class Active>
BZ_INLINE void store(T* p, Vec<Reg<T>, N> v, Active active) {
  if constexpr (__is_same(Active, All)) {
    ((Unaligned<Vec<Stored<T>, N>>*)p)->value = narrow<T, N>(v);
  } else {
    store_masked((Stored<T>*)p, narrow<T, N>(v), lane_mask<N>(active));
  }
}

template <class T, int N, class Active>
BZ_INLINE Vec<Reg<T>, N> gather(const T* p, Vec<i64, N> offsets, Active active) {
  return widen<T, N>(gather_masked((const Stored<T>*)p, offsets, lane_mask<N>(active)));
}

// Where offsets repeat, the highest lane wins.
template <class T, int N, class Active>
BZ_INLINE void scatter(T* p, Vec<i64, N> offsets, Vec<Reg<T>, N> v, Active active) {
  scatter_masked((Stored<T>*)p, offsets, narrow<T, N>(v), lane_mask<N>(active));
}

template <int N, class Active>
BZ_INLINE auto reversed(Active active) {
  if constexpr (__is_same(Active, All)) {
    return active;
  } else {
    return Some<N>{reverse(lane_mask<N>(active))};
  }
}

// Puts a lane of zeros after each lane.
template <class T, int N>
BZ_INLINE Vec<T, 2 * N> spread(Vec<T, N> v) {
  return interleave(v, Vec<T, N>{}, Indices<2 * N>{});
}

template <int N, class T, class Active>
BZ_INLINE Vec<Reg<T>, N> load_strided(const T* p, i64 stride, Active active) {
  const auto* stored = (const Stored<T>*)p;
  const Vec<i32, N> mask = lane_mask<N>(active);
  if constexpr (N > 1 && (__is_same(Active, All) || kHasMaskedMove<T, N>)) {
    if (__builtin_constant_p(stride)) {
      if (stride == 1) return load<N>(p, active);
      if (stride == -1) return reverse(load<N>(p - (N - 1), reversed<N>(active)));
      if (stride == 2) {
        if constexpr (__is_same(Active, All)) {
          // The loads overlap by one, so that the second ends at the last lane's element.
          return widen<T, N>(
              join(load<N>(stored, active).even, load<N>(stored + N - 1, active).odd));
        } else {
          return widen<T, N>(join(load_masked(stored, spread(mask).lo).even,
                                  load_masked(stored + N, spread(mask).hi).even));
        }
      }
    }
  }
  if constexpr (kHasGather<T, N> && !__is_same(Active, All)) {
    return gather(p, lane_ids<N>() * stride, active);
  } else {
    return widen<T, N>(load_lanes(stored, Multiples{stride}, mask, Indices<N>{}));
  }
}

template <class T, int N, class Active>
BZ_INLINE void store_strided(T* p, i64 stride, Vec<Reg<T>, N> v, Active active) {
  auto* stored = (Stored<T>*)p;
  const Vec<i32, N> mask = lane_mask<N>(active);
  if constexpr (N > 1 && (__is_same(Active, All) || kHasMaskedMove<T, N>)) {
    if (__builtin_constant_p(stride)) {
      if (stride == 1) return store(p, v, active);
      if (stride == -1) return store(p - (N - 1), reverse(v), reversed<N>(active));
      // AVX2's masked stores are slower than single ones on AMD's processors.
      if constexpr (kAvx512) {
        if (stride == 2) {
          const auto values = spread(narrow<T, N>(v));
          store_masked(stored, values.lo, spread(mask).lo);
          return store_masked(stored + N, values.hi, spread(mask).hi);
        }
      }
    }
  }
  if constexpr (kHasGather<T, N> && !__is_same(Active, All)) {
    scatter(p, lane_ids<N>() * stride, v, active);
  } else {
    store_lanes(stored, Multiples{stride}, narrow<T, N>(v), mask, Indices<N>{});
  }
}

}  // namespace bz
