#pragma once

// Loads and stores. Inactive lanes touch no memory, and load as 0.

#include "codegen_gpu/prelude/convert.h"

namespace bz {

// AMD's wide loads and stores need no more alignment than one element has.
#ifdef __clang__
template <class T, int N>
struct Run {
  typedef T Type __attribute__((ext_vector_type(N), aligned(sizeof(T)), may_alias));
};
template <class T, int N>
using InMemory = typename Run<T, N>::Type;
#else
template <class T, int N>
using InMemory = Vec<T, N>;
#endif

template <int N, class T, class Active>
BZ_INLINE Vec<Reg<T>, N> load_strided(const T* p, i64 stride, Active active) {
  BZ_RETURN_LANES(Reg<T>, active[i] ? widen<T>(((const Stored<T>*)p)[i * stride]) : 0);
}

template <int N, class T, class Active>
BZ_INLINE Vec<Reg<T>, N> load(const T* p, Active active) {
  if constexpr (kSame<Active, All> && N > 1) {
    const InMemory<Stored<T>, N> stored = *(const InMemory<Stored<T>, N>*)p;
    BZ_RETURN_LANES(Reg<T>, widen<T>(stored[i]));
  } else {
    return load_strided<N>(p, 1, active);
  }
}

template <class T, int N, class Active>
BZ_INLINE Vec<Reg<T>, N> gather(const T* p, Vec<i64, N> offsets, Active active) {
  BZ_RETURN_LANES(Reg<T>, active[i] ? widen<T>(((const Stored<T>*)p)[offsets[i]]) : 0);
}

template <class T, int N, class Active>
BZ_INLINE void scatter(T* p, Vec<i64, N> offsets, Vec<Reg<T>, N> v, Active active) {
  BZ_UNROLL
  for (int i = 0; i < N; ++i) {
    if (active[i]) ((Stored<T>*)p)[offsets[i]] = narrow<T>(v[i]);
  }
}

template <class T, int N, class Active>
BZ_INLINE void store_strided(T* p, i64 stride, Vec<Reg<T>, N> v, Active active) {
  BZ_UNROLL
  for (int i = 0; i < N; ++i) {
    if (active[i]) ((Stored<T>*)p)[i * stride] = narrow<T>(v[i]);
  }
}

template <class T, int N, class Active>
BZ_INLINE void store(T* p, Vec<Reg<T>, N> v, Active active) {
  if constexpr (kSame<Active, All> && N > 1) {
    InMemory<Stored<T>, N> stored;
    BZ_UNROLL
    for (int i = 0; i < N; ++i) stored[i] = narrow<T>(v[i]);
    *(InMemory<Stored<T>, N>*)p = stored;
  } else {
    store_strided(p, 1, v, active);
  }
}

// Calls `body` for the lanes of a vector that has `count` elements left, unless there is none.
template <int N, bool kIsRagged, class Body>
BZ_INLINE void with_lanes(i64 count, Body body) {
  if (count >= N) {
    body(All{});
  } else if constexpr (kIsRagged) {
    if (count > 0) body(First{count});
  }
}

}  // namespace bz
