#pragma once

// Matmuls of 16 x 16 fragments, each done by one wave on operands in LDS.

#include "codegen_gpu/prelude/memory.h"
#include "codegen_gpu/prelude/team.h"

#define BZ_NO_CORES 0
#define BZ_MFMA 1
#define BZ_WMMA_GFX11 2
#define BZ_WMMA_GFX12 3
#define BZ_MMA 4

namespace bz {

// Only MFMA has float32 operands. Elsewhere those get plain multiply-adds.
template <class T>
constexpr int kCores = BZ_CORES == BZ_MFMA || !kSame<T, f32> ? BZ_CORES : BZ_NO_CORES;

constexpr int kFragmentSize = 16 * 16 / kWave;
using Fragment = Vec<f32, kFragmentSize>;

// Which elements of a fragment a lane holds: some rows of one column, or with MMA, of two.
// Attention gives each query a column, so that few lanes share a softmax.
template <class T>
struct Held {
  static constexpr bool kIsMma = kCores<T> == BZ_MMA;
  static constexpr int kColumns = kIsMma ? 2 : 1;
  using SameColumn = Either<kIsMma, Team<4, 1>, Team<kWave / 16, 16>>;

  // Which of the lane's columns has its element i.
  static BZ_INLINE int slot(int i) { return i / 2 % kColumns; }
  static BZ_INLINE int column(int slot) {
    return kIsMma ? lane_in_wave() / 4 + 8 * slot : threadIdx.x % 16;
  }
  static BZ_INLINE int row(int i) {
    if constexpr (kIsMma) return i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2;
    const int group = lane_in_wave() / 16;
    return kCores<T> == BZ_WMMA_GFX11 ? 2 * i + group : kFragmentSize * group + i;
  }
};

// The elements of T in 128 bits. Each row of a tile in LDS is longer by one such vector than its
// contents, so that rows start in different banks.
template <class T>
constexpr int kWidth = 16 / sizeof(T);

#if BZ_CORES == BZ_MMA
// What a lane brings of 16 rows of 32 bytes.
template <class T>
struct Operand {
  static constexpr int kDepth = 2 * kWidth<T>;
  u32 words[4];

  BZ_INLINE void read(const Stored<T>* rows, int stride) {
    ptx::ldmatrix(words, rows + threadIdx.x % 16 * stride + lane_in_wave() / 16 * kWidth<T>);
    if constexpr (kSame<T, tf32>) {
      BZ_UNROLL
      for (u32& word : words) word = ptx::round_to_tf32(reinterpret<f32>(word));
    }
  }
};

// The instruction's rows are the fragment's columns, and it does half of the fragment's rows.
template <class T>
BZ_INLINE Fragment on_cores(const Operand<T>& left, const Operand<T>& right, Fragment sums) {
  BZ_UNROLL
  for (int half = 0; half < 2; ++half) {
    f32 c[4] = {sums[4 * half], sums[4 * half + 1], sums[4 * half + 2], sums[4 * half + 3]};
    const u32 b[2] = {left.words[half], left.words[half + 2]};
    if constexpr (kSame<T, f16>) {
      ptx::mma_f16(c, right.words, b);
    } else if constexpr (kSame<T, bf16>) {
      ptx::mma_bf16(c, right.words, b);
    } else {
      ptx::mma_tf32(c, right.words, b);
    }
    BZ_UNROLL
    for (int i = 0; i < 4; ++i) sums[4 * half + i] = c[i];
  }
  return sums;
}
#elif BZ_CORES != BZ_NO_CORES
template <class T, int N>
using Native = T __attribute__((ext_vector_type(N)));

// How many of a row's 16 elements a lane brings. Lanes take the same ones from both operands, so
// the order in which the instruction numbers them does not matter.
constexpr int kBrought = BZ_CORES == BZ_MFMA ? 4 : BZ_CORES == BZ_WMMA_GFX11 ? 16 : 8;

template <class T>
struct Operand {
  static constexpr int kDepth = 16;
  Vec<Stored<T>, kBrought> elements;

  BZ_INLINE void read(const Stored<T>* rows, int stride) {
    elements = read_aligned<kBrought>(rows + threadIdx.x % 16 * stride +
                                      lane_in_wave() / 16 * kBrought % 16);
  }
};

template <class T>
BZ_INLINE Fragment on_cores(const Operand<T>& left, const Operand<T>& right, Fragment sums) {
  using Elements =
      Native<Either<kSame<T, f16>, _Float16, Either<kSame<T, bf16>, i16, f32>>, kBrought>;
  const auto a = reinterpret<Elements>(left.elements), b = reinterpret<Elements>(right.elements);
  auto c = reinterpret<Native<f32, kFragmentSize>>(sums);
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
  if constexpr (kCores<T> == BZ_NO_CORES) {
    left += Held<T>::row(0) * kStride;
    right += Held<T>::column(0) * kStride;
    _Pragma("unroll 1") for (int k = 0; k < kDepth; k += 4) {
      Vec<Stored<T>, 4> b[N];
      BZ_UNROLL
      for (int n = 0; n < N; ++n) b[n] = read_aligned<4>(right + 16 * n * kStride + k);
      BZ_UNROLL
      for (int row = 0; row < M * kFragmentSize; ++row) {
        const int m = row / kFragmentSize, i = row % kFragmentSize;
        const auto a = read_aligned<4>(left + (16 * m + i) * kStride + k);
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
    // Unrolled, AMD's larger operands would spill. NVIDIA's are read ahead only if it is.
#ifdef __CUDACC_RTC__
    BZ_UNROLL
#else
    _Pragma("unroll 1")
#endif
    for (int k = 0; k < kDepth; k += Operand<T>::kDepth) {
      Operand<T> b[N];
      BZ_UNROLL
      for (int n = 0; n < N; ++n) b[n].read(right + 16 * n * kStride + k, kStride);
      BZ_UNROLL
      for (int m = 0; m < M; ++m) {
        Operand<T> a;
        a.read(left + 16 * m * kStride + k, kStride);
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
        write_aligned(tile + row * kStride + depth, held[k]);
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
