#pragma once

// One block's tile of a GEMM. What the operands are is up to the functions that read
// them, so this does convolutions too.

#include "codegen_gpu/prelude/arithmetic.h"
#include "codegen_gpu/prelude/matrix_cores.h"

namespace bz {

// The block's waves are a grid of kWavesDown x kWavesAcross.
template <class T, int kRows, int kColumns, int kDepth, int kWavesDown, int kWavesAcross,
          bool kLeftAcross, bool kRightAcross, int kResultLanes>
struct Gemm {
  static constexpr int kThreads = kWavesDown * kWavesAcross * kWave;
  static constexpr int kWaveRows = kRows / kWavesDown;
  static constexpr int kWaveColumns = kColumns / kWavesAcross;
  using Sums = Fragment[kWaveRows / 16][kWaveColumns / 16];

  static constexpr int kElements = kRows * kColumns;

  // Sums over the depths from `begin` to `end`. The readers take a row or column of the tile and a
  // depth. `finish` takes a row and a column of the tile, and the address of kResultLanes results
  // from there on.
  template <class ReadLeft, class ReadRight, class Finish>
  static BZ_INLINE void run(i64 begin, i64 end, ReadLeft read_left, ReadRight read_right,
                            Finish finish) {
    Staged<T, kRows, kDepth, kLeftAcross, kThreads> left;
    Staged<T, kColumns, kDepth, kRightAcross, kThreads> right;
    constexpr int kBuffer = left.kElements + right.kElements;
    Sums sums = {};
    // LDS has two buffers. A round fills one and multiplies the other, so it needs one barrier.
    int filled = 0;
    for (i64 start = begin;; start += kDepth, filled = kBuffer - filled) {
      if (start < end) {
        left.fetch([&](int row, int k) { return read_left(row, start + k); });
        right.fetch([&](int column, int k) { return read_right(column, start + k); });
      }
      if (start > begin) {
        auto* ready = (Stored<T>*)lds + (kBuffer - filled);
        multiply_add<T, kDepth>(sums, ready + first_row() * left.kStride,
                                ready + left.kElements + first_column() * right.kStride);
      }
      if (start < end) {
        left.put((Stored<T>*)lds + filled);
        right.put((Stored<T>*)lds + filled + left.kElements);
      }
      __syncthreads();
      if (start >= end) break;
    }
    hand_over(sums, finish);
  }

  // With split-K, each of `splits` blocks has left its sums of the tile in `partials`. This adds up
  // one piece of them, with kAdders threads for each vector, and always in the same order.
  template <int kAdders, class Finish>
  static BZ_INLINE void add_partials(const f32* partials, i64 splits, int piece, Finish finish) {
    using Adders = Team<kAdders, kThreads / kAdders>;
    const int at = (piece * (kThreads / kAdders) + Adders::slot()) * kResultLanes;
    Aligned<f32, kResultLanes> total = {};
    for (i64 split = Adders::member(); split < splits && at < kElements; split += kAdders)
      total.values =
          add(total.values, read_aligned<kResultLanes>(partials + split * kElements + at));
    total.values = Adders::reduce(total.values, [](auto a, auto b) { return add(a, b); });
    if (Adders::member() == 0 && at < kElements)
      finish(at / kColumns, at % kColumns, total.values.lanes);
  }

 private:
  static BZ_INLINE int first_row() { return threadIdx.x / kWave / kWavesAcross * kWaveRows; }
  static BZ_INLINE int first_column() { return threadIdx.x / kWave % kWavesAcross * kWaveColumns; }

  // Results go through LDS, a row of waves at a time, so that each thread gets neighbouring ones.
  template <class Finish>
  static BZ_INLINE void hand_over(Sums& sums, Finish finish) {
    constexpr int kStride = kColumns + 4;
    constexpr u32 kInRow = kColumns / kResultLanes;
    auto* results = (f32*)lds;
    _Pragma("unroll 1") for (int top = 0; top < kRows; top += kWaveRows) {
      if (top == first_row()) {
        BZ_UNROLL
        for (int m = 0; m < kWaveRows / 16; ++m) {
          BZ_UNROLL
          for (int n = 0; n < kWaveColumns / 16; ++n) {
            f32* corner = results + 16 * m * kStride + first_column() + 16 * n;
            BZ_UNROLL
            for (int i = 0; i < kFragmentSize; ++i)
              corner[Held<T>::row(i) * kStride + Held<T>::column(Held<T>::slot(i))] = sums[m][n][i];
          }
        }
      }
      __syncthreads();
      _Pragma("unroll 1") for (u32 vector = threadIdx.x; vector < kWaveRows * kInRow;
                               vector += kThreads) {
        const int row = vector / kInRow, column = vector % kInRow * kResultLanes;
        finish(top + row, column, results + row * kStride + column);
      }
      __syncthreads();
    }
  }
};

}  // namespace bz
