#pragma once

// One block's tile of a matrix product. What the operands are is up to the functions that read
// them, so this does convolutions too.

#include "codegen_gpu/prelude/matrix_cores.h"
#include "codegen_gpu/prelude/memory.h"

namespace bz {

// The block's waves are a grid of kWavesDown x kWavesAcross.
template <class T, int kRows, int kColumns, int kDepth, int kWavesDown, int kWavesAcross,
          bool kLeftAcross, bool kRightAcross, int kResultLanes>
struct Product {
  static constexpr int kThreads = kWavesDown * kWavesAcross * kWave;
  static constexpr int kWaveRows = kRows / kWavesDown;
  static constexpr int kWaveColumns = kColumns / kWavesAcross;
  using Sums = Fragment[kWaveRows / 16][kWaveColumns / 16];

  // The readers take a row or column of the tile and a depth. `finish` takes a row and a column
  // of the tile, and the address of kResultLanes results from there on.
  template <class ReadLeft, class ReadRight, class Finish>
  static BZ_INLINE void run(i64 depth, ReadLeft read_left, ReadRight read_right, Finish finish) {
    Staged<T, kRows, kDepth, kLeftAcross, kThreads> left;
    Staged<T, kColumns, kDepth, kRightAcross, kThreads> right;
    auto* left_tile = (Stored<T>*)lds;
    auto* right_tile = left_tile + left.kElements;
    Sums sums = {};
    // A round fetches one pair of tiles, and meanwhile multiplies the pair before.
    for (i64 start = 0;; start += kDepth) {
      if (start < depth) {
        left.fetch([&](int row, int k) { return read_left(row, start + k); });
        right.fetch([&](int column, int k) { return read_right(column, start + k); });
      }
      if (start > 0) {
        multiply_add<T, kDepth>(sums, left_tile + first_row() * left.kStride,
                                right_tile + first_column() * right.kStride);
        __syncthreads();
      }
      if (start >= depth) break;
      left.put(left_tile);
      right.put(right_tile);
      __syncthreads();
    }
    hand_over(sums, finish);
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
            f32* corner = results + 16 * m * kStride + first_column() + 16 * n + fragment_column();
            BZ_UNROLL
            for (int i = 0; i < kFragmentRows; ++i)
              corner[fragment_row<T>(i) * kStride] = sums[m][n][i];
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
