#pragma once

// Products of 16 x 16 fragments, each done by one wave on operands in LDS.

#include "codegen_gpu/prelude/convert.h"
#include "codegen_gpu/prelude/team.h"

#define BZ_NO_CORES 0
#define BZ_MFMA 1
#define BZ_WMMA_GFX11 2
#define BZ_WMMA_GFX12 3

namespace bz {

// WMMA has no float32 operands, so those get plain multiply-adds.
template <class T>
constexpr int kCores = BZ_CORES == BZ_MFMA || kIsHalf<T> ? BZ_CORES : BZ_NO_CORES;

// A lane holds some rows of one column of a fragment.
constexpr int kFragmentRows = 16 * 16 / kWave;
using Fragment = Vec<f32, kFragmentRows>;

BZ_INLINE int fragment_column() { return threadIdx.x % 16; }

template <class T>
BZ_INLINE int fragment_row(int i) {
  const int group = lane_in_wave() / 16;
  return kCores<T> == BZ_WMMA_GFX11 ? 2 * i + group : kFragmentRows * group + i;
}

// The elements of T in 128 bits. Each row of a tile in LDS is longer by one such vector than its
// contents, so that rows start in different banks.
template <class T>
constexpr int kWidth = 16 / sizeof(T);

template <class T, int N>
struct alignas(N * sizeof(T) < 16 ? N * sizeof(T) : 16) Aligned {
  Vec<T, N> values;
};

template <int N, class T>
BZ_INLINE Vec<T, N>& in_lds(T* p) {
  return ((Aligned<T, N>*)p)->values;
}

#if BZ_CORES != BZ_NO_CORES
template <class T, int N>
using Native = T __attribute__((ext_vector_type(N)));

// How many of a row's 16 elements a lane brings. Lanes take the same ones from both operands, so
// the order in which the instruction numbers them does not matter.
constexpr int kBrought = BZ_CORES == BZ_MFMA ? 4 : BZ_CORES == BZ_WMMA_GFX11 ? 16 : 8;

template <class T>
BZ_INLINE Fragment on_cores(Vec<Stored<T>, kBrought> left, Vec<Stored<T>, kBrought> right,
                            Fragment sums) {
  using Operand =
      Native<Either<kSame<T, f16>, _Float16, Either<kSame<T, bf16>, i16, f32>>, kBrought>;
  const auto a = reinterpret<Operand>(left), b = reinterpret<Operand>(right);
  auto c = reinterpret<Native<f32, kFragmentRows>>(sums);
#if BZ_CORES == BZ_MFMA
  if constexpr (kSame<T, f16>) {
    c = __builtin_amdgcn_mfma_f32_16x16x16f16(a, b, c, 0, 0, 0);
  } else if constexpr (kSame<T, bf16>) {
    c = __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(a, b, c, 0, 0, 0);
  } else {
    BZ_UNROLL
    for (int k = 0; k < kBrought; ++k)
      c = __builtin_amdgcn_mfma_f32_16x16x4f32(a[k], b[k], c, 0, 0, 0);
  }
#elif BZ_CORES == BZ_WMMA_GFX11
  if constexpr (kSame<T, f16>) {
    c = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(a, b, c);
  } else {
    c = __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(a, b, c);
  }
#else
  if constexpr (kSame<T, f16>) {
    c = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(a, b, c);
  } else {
    c = __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12(a, b, c);
  }
#endif
  return reinterpret<Fragment>(c);
}
#endif

// sums += left right^T, where both operands have rows of kDepth elements.
template <class T, int kDepth, int M, int N>
BZ_INLINE void multiply_add(Fragment (&sums)[M][N], Stored<T>* left, Stored<T>* right) {
  constexpr int kStride = kDepth + kWidth<T>;
  right += fragment_column() * kStride;
  if constexpr (kCores<T> == BZ_NO_CORES) {
    left += fragment_row<T>(0) * kStride;
    _Pragma("unroll 1") for (int k = 0; k < kDepth; k += 4) {
      Vec<Stored<T>, 4> b[N];
      BZ_UNROLL
      for (int n = 0; n < N; ++n) b[n] = in_lds<4>(right + 16 * n * kStride + k);
      BZ_UNROLL
      for (int row = 0; row < M * kFragmentRows; ++row) {
        const int m = row / kFragmentRows, i = row % kFragmentRows;
        const auto a = in_lds<4>(left + (16 * m + i) * kStride + k);
        BZ_UNROLL
        for (int n = 0; n < N; ++n) {
          BZ_UNROLL
          for (int e = 0; e < 4; ++e)
            sums[m][n][i] = ::fmaf(widen<T>(a[e]), widen<T>(b[n][e]), sums[m][n][i]);
        }
      }
    }
  } else {
#if BZ_CORES != BZ_NO_CORES
    left += fragment_column() * kStride;
    _Pragma("unroll 1") for (int k = lane_in_wave() / 16 * kBrought % 16, step = 0;
                             step < kDepth / 16; ++step, k += 16) {
      Vec<Stored<T>, kBrought> b[N];
      BZ_UNROLL
      for (int n = 0; n < N; ++n) b[n] = in_lds<kBrought>(right + 16 * n * kStride + k);
      BZ_UNROLL
      for (int m = 0; m < M; ++m) {
        const auto a = in_lds<kBrought>(left + 16 * m * kStride + k);
        BZ_UNROLL
        for (int n = 0; n < N; ++n) sums[m][n] = on_cores<T>(a, b[n], sums[m][n]);
      }
    }
#endif
  }
}

// A tile on its way from memory to LDS. It passes through registers, so that the next can be
// fetched while the last is in use. A thread's vectors lie along a row, or with kAcross, a column.
template <class T, int kRows, int kDepth, bool kAcross, int kThreads>
struct Staged {
  static constexpr int kLanes = kWidth<T>;
  static constexpr int kStride = kDepth + kLanes;
  static constexpr int kElements = kRows * kStride;
  static constexpr int kVectors = kRows * kDepth / kLanes;
  static constexpr int kEach = (kVectors + kThreads - 1) / kThreads;

  Vec<Stored<T>, kLanes> held[kEach];

  // `read` takes a row and a depth within the tile, and gives zeros outside the tensor.
  template <class Read>
  BZ_INLINE void fetch(Read read) {
    for_each([&](int k, int row, int depth) { held[k] = read(row, depth); });
  }

  BZ_INLINE void put(Stored<T>* tile) {
    for_each([&](int k, int row, int depth) {
      if constexpr (kAcross) {
        BZ_UNROLL
        for (int i = 0; i < kLanes; ++i) tile[(row + i) * kStride + depth] = held[k][i];
      } else {
        in_lds<kLanes>(tile + row * kStride + depth) = held[k];
      }
    });
  }

 private:
  template <class Visit>
  static BZ_INLINE void for_each(Visit visit) {
    constexpr u32 kInLine = (kAcross ? kRows : kDepth) / kLanes;
    BZ_UNROLL
    for (int k = 0; k < kEach; ++k) {
      const u32 vector = k * kThreads + threadIdx.x;
      const int line = vector / kInLine, start = vector % kInLine * kLanes;
      if (kVectors % kThreads == 0 || vector < kVectors)
        visit(k, kAcross ? start : line, kAcross ? line : start);
    }
  }
};

}  // namespace bz
