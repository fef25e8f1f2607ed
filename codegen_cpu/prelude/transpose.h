#pragma once

#include "codegen_cpu/prelude/memory.h"

namespace bz {

// Exchanges the odd groups of Block lanes in a with the even ones in b.
template <int Block, class V, int... I>
BZ_INLINE void exchange(V& a, V& b, Sequence<int, I...>) {
  constexpr int N = sizeof...(I);
  const V even = __builtin_shufflevector(a, b, (I & Block ? N + I - Block : I)...);
  b = __builtin_shufflevector(a, b, (I & Block ? N + I : I + Block)...);
  a = even;
}

// Transposes each block of 4 x 4 by zipping rows twice, which x86 has single instructions for.
template <class V, int... I>
BZ_INLINE void transpose_fours(V* rows, Sequence<int, I...>) {
  constexpr int N = sizeof...(I);
#pragma unroll
  for (int step = 0; step < N / 2; ++step) {
    V* four = rows + step / 2 * 4;
    const V old[] = {four[0], four[1], four[2], four[3]};
#pragma unroll
    for (int k = 0; k < 2; ++k) {
      four[2 * k] =
          __builtin_shufflevector(old[k], old[k + 2], (I % 2 * N + I / 4 * 4 + I % 4 / 2)...);
      four[2 * k + 1] =
          __builtin_shufflevector(old[k], old[k + 2], (I % 2 * N + I / 4 * 4 + I % 4 / 2 + 2)...);
    }
  }
}

// Exchanges the off-diagonal blocks of each 2 x 2 group of blocks, for ever smaller blocks.
template <int N, int Block = N / 2, class V>
BZ_INLINE void transpose(V* rows) {
  if constexpr (Block >= 4) {
#pragma unroll
    for (int row = 0; row < N; ++row) {
      if ((row & Block) == 0) exchange<Block>(rows[row], rows[row + Block], Indices<N>{});
    }
    transpose<N, Block / 2>(rows);
  } else if constexpr (N > 1) {
    transpose_fours(rows, Indices<N>{});
  }
}

template <int N, class T>
BZ_INLINE void transpose_full_tile(T* to, i64 to_stride, const T* from, i64 from_stride) {
  Vec<T, N> rows[N];
#pragma unroll
  for (int r = 0; r < N; ++r) rows[r] = load<N>(from + r * from_stride, All{});
  transpose<N>(rows);
#pragma unroll
  for (int c = 0; c < N; ++c) store(to + c * to_stride, rows[c], All{});
}

// Rows of a tile lie too far apart for hardware prefetchers. This fetches those 16 further on, once
// for each cache line.
template <int N, class T>
BZ_INLINE void fetch_later_tile(const T* from, i64 from_stride) {
  if (u64(from) % 64 >= N * sizeof(T)) return;
#pragma unroll
  for (int r = 0; r < N; ++r) __builtin_prefetch(from + (r + 16) * from_stride, 0, 2);
}

// Not inlined: it is the rare case, and would double the code at each use.
template <int N, class T>
__attribute__((noinline)) static void transpose_partial_tile(T* to, i64 to_stride, const T* from,
                                                             i64 from_stride, i64 rows,
                                                             i64 columns) {
  if constexpr (kHasMaskedMove<T, N>) {
    if (rows * columns > 2 * N) {
      alignas(64) T tile[N * N];
      for (i64 r = 0; r < rows; ++r) {
        store(tile + r * N, load<N>(from + r * from_stride, First{columns}), All{});
      }
      transpose_full_tile<N>(tile, N, tile, N);
      for (i64 c = 0; c < columns; ++c) {
        store(to + c * to_stride, load<N>(tile + c * N, All{}), First{rows});
      }
      return;
    }
  }
  for (i64 c = 0; c < columns; ++c) {
    for (i64 r = 0; r < rows; ++r) to[c * to_stride + r] = from[r * from_stride + c];
  }
}

// to[c * to_stride + r] = from[r * from_stride + c], for at most N rows and N columns.
template <int N, class T>
BZ_INLINE void transpose_tile(T* to, i64 to_stride, const T* from, i64 from_stride, i64 rows,
                              i64 columns) {
  using Bits = __type_pack_element<kIsFloat<T>, Unsigned<T>, T>;
  if (rows == N && columns == N) [[likely]] {
    transpose_full_tile<N>((Bits*)to, to_stride, (const Bits*)from, from_stride);
  } else {
    transpose_partial_tile<N>((Bits*)to, to_stride, (const Bits*)from, from_stride, rows, columns);
  }
}

}  // namespace bz
