#pragma once

// Matmuls whose rows fall into runs with a matrix each, and weights that are quantized in groups.

#include "codegen_gpu/prelude/arithmetic.h"
#include "codegen_gpu/prelude/matrix_cores.h"

namespace bz {

// The rows of one tile. Those after the last run have no matrix, and so give zeros.
struct TileOfRun {
  i64 matrix, first_row, end_row;
  bool has_matrix;
};

// Each run starts a tile of its own. A tile past the last has no rows.
template <int kRows>
BZ_INLINE TileOfRun tile_of_run(const i32* ends, i64 matrices, i64 rows, i64 tile) {
  i64 first = 0;
  for (i64 matrix = 0; matrix < matrices; ++matrix) {
    const i64 end = min(max(i64(ends[matrix]), first), rows);
    if (first + tile * kRows < end) return {matrix, first + tile * kRows, end, true};
    tile -= u64(end - first + kRows - 1) / kRows;
    first = end;
  }
  return {0, first + tile * kRows, rows, false};
}

// One matrix, as graph/ir/packed_weights.h describes it.
template <int kBits, class Scale, i64 kColumns, i64 kDepth, i64 kGroup>
struct Packed {
  static constexpr int kPanel = 32, kInWord = 32 / kBits;
  static constexpr i64 kPanels = (kColumns + kPanel - 1) / kPanel;

  const i32* words;
  const Scale *scales, *offsets;  // The offsets may be null.
  i64 matrix;

  // A vector of one column from `k` on, as the bits of T. Zeros outside the matrix.
  template <class T>
  BZ_INLINE Vec<Stored<T>, kWidth<T>> read(i64 column, i64 k) const {
    Vec<Stored<T>, kWidth<T>> weights = {};
    if (column >= kColumns || k >= kDepth) return weights;
    const f32 scale = of_group<1>(scales, column, k)[0];
    const f32 offset = offsets != nullptr ? of_group<1>(offsets, column, k)[0] : 0;
    BZ_UNROLL
    for (int i = 0; i < kWidth<T>; ++i) {
      const u32 word = words[place<kInWord>(column, k) + i / kInWord * kPanel];
      // A vector of float32 is only half of a word.
      const u32 own = kWidth<T> < kInWord ? word >> (k & 4) : word;
      weights[i] = narrow<T>(::fmaf(code(own, i % kInWord), scale, offset));
    }
    return weights;
  }

  // One row times one panel. Eight neighbouring threads read a line of it together, and each such
  // team takes every so many groups. `factors` may be null, and `finish` is that of a Gemm.
  template <int kThreads, int kResultLanes, class Finish>
  BZ_INLINE void multiply_row(const f32* row, const f32* factors, i64 first_column, i64 depth,
                              Finish finish) const {
    static_assert(kResultLanes <= 4);
    using SameColumns = Team<kThreads / 8, 8>;
    const i64 column = first_column + 4 * SameColumns::slot();
    Vec<f32, 4> sums = {};
    for (i64 k = 32 * SameColumns::member(); k < depth; k += 32 * (kThreads / 8)) {
      Vec<i32, 4> lines[kBits];
      BZ_UNROLL
      for (int line = 0; line < kBits; ++line)
        lines[line] = load<4>(words + place<kInWord>(column, k) + line * kPanel, All{});
      const Vec<f32, 4> scale = of_group<4>(scales, column, k);
      Vec<f32, 4> dots = {};
      f32 total = 0;
      BZ_UNROLL
      for (int at = 0; at < 32; at += 4) {
        Vec<f32, 4> x = load<4>(row + k + at, All{});
        if (factors != nullptr) x = mul(x, load<4>(factors + k + at, All{}));
        BZ_UNROLL
        for (int i = 0; i < 4; ++i) {
          total += x[i];
          BZ_UNROLL
          for (int c = 0; c < 4; ++c)
            dots[c] = ::fmaf(code(lines[at / kInWord][c], at % kInWord + i), x[i], dots[c]);
        }
      }
      sums = fma(dots, scale, sums);
      if (offsets != nullptr)
        sums = fma(constant<f32, 4>(total), of_group<4>(offsets, column, k), sums);
    }
    sums = SameColumns::reduce(sums, [](auto a, auto b) { return add(a, b); });
    if (SameColumns::member() != 0) return;
    alignas(16) f32 values[4];
    write_aligned(values, sums);
    BZ_UNROLL
    for (int c = 0; c < 4; c += kResultLanes) finish(0, 4 * SameColumns::slot() + c, values + c);
  }

 private:
  // In an array that has an element for each kEach weights of a column.
  template <i64 kEach>
  BZ_INLINE i64 place(u64 column, u64 k) const {
    return ((matrix * kPanels + column / kPanel) * (kDepth / kEach) + k / kEach) * kPanel +
           column % kPanel;
  }

  template <int N>
  BZ_INLINE Vec<f32, N> of_group(const Scale* all, i64 column, i64 k) const {
    return load<N>(all + place<kGroup>(column, k), All{});
  }

  // Less its zero point. Converting an integer is slow, so the bits go into a float's fraction.
  static BZ_INLINE f32 code(u32 word, int position) {
    const int shift = position % 4 * 8 + position / 4 * 4, low = shift % 16;
    const u32 bits = (word >> (shift - low) & ((1u << kBits) - 1) << low) | (150u - low) << 23;
    return reinterpret<f32>(bits) - f32((1 << (23 - low)) + (1 << (kBits - 1)));
  }
};

}  // namespace bz
