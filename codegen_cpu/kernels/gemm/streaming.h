#pragma once

#include "codegen_cpu/kernels/gemm/rows.h"

// Matmuls with few rows, whose time goes to reading the right operand once, in order.
// Results go to `sums`, `stride` apart.

namespace braze::codegen_cpu::BRAZE_ISA {

/// Columns that are read side by side lie far apart, so that each is part of a long run of memory.
/// Hardware prefetchers follow those better than software can.
template <int Rows, class T>
void dot_products(const Gemm& gemm, const T* all_right, const Region& region, Real* sums,
                  Index stride) {
  constexpr int kRuns = Rows * 4 <= (bz::kAvx512 ? 16 : 8) ? 4 : 2;
  const Real* left = left_of(gemm) + region.row_begin * gemm.left_row_stride;
  const T* right = all_right + region.column_begin * gemm.right_column_stride;
  const Index length = gemm.channels;
  const Index width = region.column_end - region.column_begin;
  const Index run = round_up(width, kRuns) / kRuns;
  for (Index first = 0; first < run; ++first) {
    const T* columns[kRuns];
    Floats tile[Rows][kRuns] = {};
    BRAZE_UNROLL
    for (int j = 0; j < kRuns; ++j) {
      columns[j] = right + smaller(first + j * run, width - 1) * gemm.right_column_stride;
    }
    const auto step = [&](Index k, Index count) __attribute__((always_inline)) {
      BRAZE_UNROLL
      for (int j = 0; j < kRuns; ++j) {
        const Floats weights = load_first(columns[j] + k, count);
        BRAZE_UNROLL
        for (int row = 0; row < Rows; ++row) {
          const Floats own = load_first(left + row * gemm.left_row_stride + k, count);
          tile[row][j] = multiply_add(own, weights, tile[row][j]);
        }
      }
    };
    Index k = 0;
    _Pragma("unroll 2") for (; k + kLanes <= length; k += kLanes) step(k, kLanes);
    if (k < length) step(k, length - k);
    BRAZE_UNROLL
    for (int j = 0; j < Rows * kRuns; ++j) {
      sums[j / kRuns * stride + smaller(first + j % kRuns * run, width - 1)] =
          sum_of(tile[j / kRuns][j % kRuns]);
    }
  }
}

template <int Rows, class T>
void scaled_rows(const Gemm& gemm, const T* all_right, const Region& region, Real* sums,
                 Index stride) {
  constexpr Index kTogether = 8;
  const Real* left = left_of(gemm) + region.row_begin * gemm.left_row_stride;
  const Index width = region.column_end - region.column_begin;
  const Index down = gemm.right_channel_stride;
  for (Index first = 0; first < gemm.channels; first += kTogether) {
    const Index depth = smaller(kTogether, gemm.channels - first);
    const T* right = all_right + first * down + region.column_begin;
    for (Index column = 0; column < width; column += kLanes) {
      Floats tile[Rows] = {};
      for (Index k = 0; k < depth; ++k) {
        prefetch(right + (k + kTogether) * down + column);
        const Floats values = load_first(right + k * down + column, width - column);
        BRAZE_UNROLL
        for (int row = 0; row < Rows; ++row) {
          const Floats scale = splat(left[row * gemm.left_row_stride + first + k]);
          tile[row] = multiply_add(scale, values, tile[row]);
        }
      }
      BRAZE_UNROLL
      for (int row = 0; row < Rows; ++row) {
        Real* to = sums + row * stride + column;
        store(to, first > 0 ? load(to) + tile[row] : tile[row]);
      }
    }
  }
}

inline void stream_gemm(const Gemm& gemm, const Blocking& blocking, Region region, Real* sums) {
  const Index end = region.column_end;
  for (; region.column_begin < end; region.column_begin += blocking.packed) {
    region.column_end = smaller(region.column_begin + blocking.packed, end);
    with_constant<GemmKernel::kMostStreamingRows>(
        region.row_end - region.row_begin, [&]<int Rows>() {
          with_right(gemm, [&](const auto* right) {
            if (blocking.method == GemmMethod::DotProducts) {
              dot_products<Rows>(gemm, right, region, sums, blocking.packed);
            } else {
              scaled_rows<Rows>(gemm, right, region, sums, blocking.packed);
            }
          });
        });
    gemm.finish(gemm.context, region, sums, blocking.packed);
  }
}

}  // namespace braze::codegen_cpu::BRAZE_ISA
