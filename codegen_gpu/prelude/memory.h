#pragma once

// Loads and stores. Inactive lanes touch no memory, and load as 0.

#include "codegen_gpu/prelude/convert.h"

namespace bz {

// The values of BZ_ALIGNMENT. NVIDIA's vectors have to be aligned. Where a kernel's pointers are
// known to be, the compiler can tell that for most accesses, and drops their test.
#define BZ_ANY_ADDRESS 0
#define BZ_ALIGNED_POINTERS 1
#define BZ_UNALIGNED_POINTERS 2

template <class T, int N>
constexpr int kAlignment = N * sizeof(T) < 16 ? N * sizeof(T) : 16;

template <class T, int N>
struct alignas(kAlignment<T, N>) Aligned {
  Vec<T, N> values;
};

// NVRTC splits a struct, even its own uint4, and often fails to join the stores again.
template <class T, int N>
struct Moved {
  static constexpr int kBytes = kAlignment<T, N>;
#ifdef __CUDACC_RTC__
  using Piece = Either<kBytes == 16, unsigned __int128, Unsigned<Vec<u8, kBytes>>>;
#else
  typedef T Piece __attribute__((ext_vector_type(kBytes / sizeof(T)), may_alias));
#endif
  static constexpr int kPieces = N * sizeof(T) / kBytes;
  using Pieces = Vec<Piece, kPieces>;
};

template <int N, class T>
BZ_INLINE Vec<T, N> read_aligned(const T* p) {
  using M = Moved<T, N>;
  typename M::Pieces pieces;
  BZ_UNROLL
  for (int k = 0; k < M::kPieces; ++k) pieces[k] = ((const typename M::Piece*)p)[k];
#ifdef __CUDACC_RTC__
  // If it saw the elements, NVRTC would load only four at a time.
  if constexpr (sizeof(T) < 4 && N > 4) {
    auto words = reinterpret<Vec<u32, N * sizeof(T) / 4>>(pieces);
    BZ_UNROLL
    for (u32& word : words.lanes) asm("" : "+r"(word));
    return reinterpret<Vec<T, N>>(words);
  }
#endif
  return reinterpret<Vec<T, N>>(pieces);
}

template <int N, class T>
BZ_INLINE void write_aligned(T* p, Vec<T, N> v) {
  using M = Moved<T, N>;
  const auto pieces = reinterpret<typename M::Pieces>(v);
  BZ_UNROLL
  for (int k = 0; k < M::kPieces; ++k) ((typename M::Piece*)p)[k] = pieces[k];
}

#if BZ_ALIGNMENT == BZ_ANY_ADDRESS
template <class T, int N>
struct Run {
  typedef T Type __attribute__((ext_vector_type(N), aligned(sizeof(T)), may_alias));
};

template <int N, class T>
BZ_INLINE bool holds_vector(const T*) {
  return true;
}
template <int N, class T>
BZ_INLINE Vec<T, N> read_vector(const T* p) {
  const typename Run<T, N>::Type run = *(const typename Run<T, N>::Type*)p;
  return reinterpret<Vec<T, N>>(run);
}
template <int N, class T>
BZ_INLINE void write_vector(T* p, Vec<T, N> v) {
  *(typename Run<T, N>::Type*)p = reinterpret<typename Run<T, N>::Type>(v);
}
#else
template <int N, class T>
BZ_INLINE bool holds_vector(const T* p) {
  return (u64(p) & (kAlignment<T, N> - 1)) == 0;
}
#define read_vector read_aligned
#define write_vector write_aligned
#endif

// A kernel says this of each of its pointers.
template <class T>
BZ_INLINE T* aligned(T* p) {
#if BZ_ALIGNMENT != BZ_ALIGNED_POINTERS
  return p;
#elif defined(BZ_EMULATED)
  braze::codegen_gpu::emulated::require(u64(p) % 16 == 0, "a pointer is not aligned");
  return p;
#else
  return (T*)__builtin_assume_aligned(p, 16);
#endif
}

// A stride that is known while compiling.
template <i64 S>
constexpr i64 kStride = S;

template <int N, class T, class Active>
BZ_INLINE Vec<Reg<T>, N> load_strided(const T* p, i64 stride, Active active) {
  BZ_RETURN_LANES(Reg<T>, active[i] ? widen<T>(((const Stored<T>*)p)[i * stride]) : 0);
}

template <int N, class T, class Active>
BZ_INLINE Vec<Reg<T>, N> load(const T* p, Active active) {
  if constexpr (N > 1) {
    if (all_of<N>(active) && holds_vector<N>(p)) {
      const auto stored = read_vector<N>((const Stored<T>*)p);
      BZ_RETURN_LANES(Reg<T>, widen<T>(stored[i]));
    }
  }
  return load_strided<N>(p, 1, active);
}

template <class T, int N, class Active>
BZ_INLINE Vec<Reg<T>, N> gather(const T* p, Vec<i64, N> offsets, Active active) {
  BZ_RETURN_LANES(Reg<T>, active[i] ? widen<T>(((const Stored<T>*)p)[offsets[i]]) : 0);
}

template <class T, int N, class Active>
BZ_INLINE void scatter(T* p, Vec<i64, N> offsets, Vec<Reg<T>, N> v, Active active) {
  BZ_UNROLL
  for (int i = 0; i < N; ++i) {
    if (active[i]) ((Stored<T>*)p)[offsets[i]] = bits_of<T>(v[i]);
  }
}

template <class T, int N, class Active>
BZ_INLINE void store_strided(T* p, i64 stride, Vec<Reg<T>, N> v, Active active) {
  BZ_UNROLL
  for (int i = 0; i < N; ++i) {
    if (active[i]) ((Stored<T>*)p)[i * stride] = bits_of<T>(v[i]);
  }
}

template <class T, int N, class Active>
BZ_INLINE void store(T* p, Vec<Reg<T>, N> v, Active active) {
  if constexpr (N > 1) {
    if (all_of<N>(active) && holds_vector<N>(p)) {
      Vec<Stored<T>, N> stored;
      BZ_UNROLL
      for (int i = 0; i < N; ++i) stored[i] = bits_of<T>(v[i]);
      return write_vector((Stored<T>*)p, stored);
    }
  }
  store_strided(p, 1, v, active);
}

// A thread's own array. Any look at its address would make the compiler keep it in memory.
template <class T>
struct InRegisters {
  T* p;
  BZ_INLINE InRegisters operator+(i64 offset) const { return {p + offset}; }
};

template <int N, class T, class Active>
BZ_INLINE Vec<Reg<T>, N> load_strided(InRegisters<T> at, i64 stride, Active active) {
  return load_strided<N>(at.p, stride, active);
}

template <int N, class T, class Active>
BZ_INLINE Vec<Reg<T>, N> load(InRegisters<T> at, Active active) {
  return load_strided<N>(at.p, 1, active);
}

template <class T, int N, class Active>
BZ_INLINE void store(InRegisters<T> at, Vec<Reg<T>, N> v, Active active) {
  store_strided(at.p, 1, v, active);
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
