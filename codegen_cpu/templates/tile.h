#pragma once

#include "codegen_cpu/templates/simd.h"

namespace braze::simd::BRAZE_ISA {

/// The largest tile whose sums and operands fit in the registers. Without FMA, each product needs
/// a register too.
inline constexpr int kTileRows = kLanes == 4 ? 5 : 6;
inline constexpr int kTileVectors = kLanes == 16 ? 4 : 2;

/// A matrix whose elements are broadcast one by one, so that it needs no packing.
struct ScalarMatrix {
  const float* data;
  Index row_stride;
  Index depth_stride;
};

/// Multiplies `Rows` rows of `a` by `Vectors` vectors of columns, with all sums in registers.
/// `b(k, vector)` loads from row k of the right operand; `finish(row, vector, sum)` takes a result.
template <int Rows, int Vectors, class Load, class Finish>
BRAZE_INLINE void multiply_tile(ScalarMatrix a, Index depth, const Load& b, const Finish& finish) {
  Floats sums[Rows][Vectors];
  BRAZE_UNROLL
  for (int k = 0; k < Rows * Vectors; ++k) sums[k / Vectors][k % Vectors] = Floats{};

  for (Index k = 0; k < depth; ++k) {
    Floats right[Vectors];
    BRAZE_UNROLL
    for (int vector = 0; vector < Vectors; ++vector) right[vector] = b(k, vector);
    BRAZE_UNROLL
    for (int row = 0; row < Rows; ++row) {
      const Floats left = splat(a.data[row * a.row_stride + k * a.depth_stride]);
      BRAZE_UNROLL
      for (int vector = 0; vector < Vectors; ++vector) {
        sums[row][vector] = multiply_add(left, right[vector], sums[row][vector]);
      }
    }
  }

  BRAZE_UNROLL
  for (int k = 0; k < Rows * Vectors; ++k) {
    finish(k / Vectors, k % Vectors, sums[k / Vectors][k % Vectors]);
  }
}

/// multiply_tile for any number of rows. It stays a function of its own, so that its caller's
/// values do not compete for registers.
template <int Vectors, class Load, class Finish>
[[gnu::noinline]] void multiply_panel(ScalarMatrix a, Index rows, Index depth, Load b,
                                      Finish finish) {
  for (Index first = 0; first < rows; first += kTileRows) {
    const ScalarMatrix part{a.data + first * a.row_stride, a.row_stride, a.depth_stride};
    with_constant<kTileRows>(rows - first, [&]<int Rows>() __attribute__((always_inline)) {
      multiply_tile<Rows, Vectors>(part, depth, b, [&](int row, int vector, Floats sum) {
        finish(first + row, vector, sum);
      });
    });
  }
}

}  // namespace braze::simd::BRAZE_ISA
