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
  } else if constexpr (__is_same(Active, First) && !kAvx512 && N > 1) {
    if (active.count >= N) return store(p, v, All{});
    store_in_pieces((Stored<T>*)p, narrow<T, N>(v), active.count);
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

template <int N, class T, class Active>
BZ_INLINE Vec<Reg<T>, N> load_strided(const T* p, i64 stride, Active active) {
  if constexpr (kHasGather<T, N> && !__is_same(Active, All)) {
    return gather(p, lane_ids<N>() * stride, active);
  } else {
    return widen<T, N>(
        load_lanes((const Stored<T>*)p, Multiples{stride}, lane_mask<N>(active), Indices<N>{}));
  }
}

template <class T, int N, class Active>
BZ_INLINE void store_strided(T* p, i64 stride, Vec<Reg<T>, N> v, Active active) {
  if constexpr (kHasGather<T, N> && !__is_same(Active, All)) {
    scatter(p, lane_ids<N>() * stride, v, active);
  } else {
    store_lanes((Stored<T>*)p, Multiples{stride}, narrow<T, N>(v), lane_mask<N>(active),
                Indices<N>{});
  }
}

// A stride that is known while compiling. A short one takes whole vectors and shuffles.
template <i64 S>
struct Stride {};
template <i64 S>
constexpr Stride<S> kStride{};
template <i64 S, int N>
constexpr bool kIsShort = S >= 2 && S <= N / 2 + 1;

// Elements First to First + N of an array that has lane k at S * k, and zeros between.
template <int S, int First, class T, int N, int... I>
BZ_INLINE Vec<T, N> spread(Vec<T, N> v, Sequence<int, I...>) {
  return __builtin_shufflevector(v, Vec<T, N>{}, ((First + I) % S == 0 ? (First + I) / S : N)...);
}

// Fills in the lanes whose elements are in vector number J of memory, and then the later ones.
template <int S, int J, class T, int N, class Active, int... I>
BZ_INLINE Vec<T, N> load_interleaved(const T* p, Vec<T, N> sofar, Active active,
                                     Sequence<int, I...> lanes) {
  // The last load overlaps the one before, so that it ends at the last lane's element.
  constexpr int kLast = (N - 1) * (S - 1), kFirst = J * N < kLast ? J * N : kLast;
  Vec<T, N> v;
  if constexpr (__is_same(Active, All)) {
    v = load<N>(p + kFirst, active);
  } else {
    v = load_masked(p + kFirst, spread<S, kFirst>(lane_mask<N>(active), lanes));
  }
  v = __builtin_shufflevector(sofar, v, (u32(I * S - kFirst) < N ? N + I * S - kFirst : I)...);
  if constexpr (kFirst < kLast) return load_interleaved<S, J + 1>(p, v, active, lanes);
  return v;
}

template <int S, class T, int N, int... J>
BZ_INLINE void store_interleaved(T* p, Vec<T, N> v, Vec<i32, N> mask, Sequence<int, J...>) {
  (store_masked(p + J * N, spread<S, J * N>(v, Indices<N>{}), spread<S, J * N>(mask, Indices<N>{})),
   ...);
}

template <int N, class T, i64 S, class Active>
BZ_INLINE Vec<Reg<T>, N> load_strided(const T* p, Stride<S>, Active active) {
  constexpr bool kHasVectors = N > 1 && (__is_same(Active, All) || kHasMaskedMove<T, N>);
  if constexpr (kHasVectors && S == -1) {
    return reverse(load<N>(p - (N - 1), reversed<N>(active)));
  } else if constexpr (kHasVectors && kIsShort<S, N> && (__is_same(Active, All) || S <= 4)) {
    return widen<T, N>(
        load_interleaved<S, 0>((const Stored<T>*)p, Vec<Stored<T>, N>{}, active, Indices<N>{}));
  } else {
    return load_strided<N>(p, S, active);
  }
}

template <class T, i64 S, int N, class Active>
BZ_INLINE void store_strided(T* p, Stride<S>, Vec<Reg<T>, N> v, Active active) {
  if constexpr (N > 1 && (__is_same(Active, All) || kHasMaskedMove<T, N>) && S == -1) {
    store(p - (N - 1), reverse(v), reversed<N>(active));
  } else if constexpr (kAvx512 && kHasMaskedMove<T, N> && kIsShort<S, N> &&
                       (__is_same(Active, All) || S <= 4)) {
    // AVX2's masked stores are slower than single ones on AMD's processors.
    store_interleaved<S>((Stored<T>*)p, narrow<T, N>(v), lane_mask<N>(active), Indices<S>{});
  } else {
    store_strided(p, S, v, active);
  }
}

}  // namespace bz
