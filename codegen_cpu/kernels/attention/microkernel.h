#pragma once

#include "codegen_cpu/kernels/simd.h"

namespace braze::codegen_cpu::BRAZE_ISA {

/// The largest tile whose sums and operands fit in the registers. Without FMA, each product needs
/// a register too.
inline constexpr int kTileRows = bz::kAvx2 ? 6 : 5;
inline constexpr int kTileVectors = bz::kAvx512 ? 4 : 2;

/// A matrix whose elements are broadcast one by one, so that it needs no packing. Its rows are
/// contiguous and `stride` apart, or else its columns are.
template <bool ByRows>
struct ScalarMatrix {
  const Real* data;
  Index stride;

  [[nodiscard]] const Real* row(Index row) const { return data + row * (ByRows ? stride : 1); }
};
using ScalarRows = ScalarMatrix<true>;
using ScalarColumns = ScalarMatrix<false>;

/// Multiplies `Rows` rows of `a` by `Vectors` vectors of columns, with all sums in registers.
/// `b(k, vector)` loads from row k of the right operand; `finish(row, vector, sum)` takes a result.
template <int Rows, int Vectors, bool ByRows, class Load, class Finish>
BZ_INLINE void multiply_tile(ScalarMatrix<ByRows> a, Index depth, const Load& b,
                             const Finish& finish) {
  constexpr int kSteps = 8;
  Floats sums[Rows][Vectors];
  BRAZE_UNROLL
  for (int k = 0; k < Rows * Vectors; ++k) sums[k / Vectors][k % Vectors] = Floats{};

  const Real* rows[Rows];
  BRAZE_UNROLL
  for (int row = 0; row < Rows; ++row) rows[row] = a.row(row);
  const auto step = [&](Index k, Index at) __attribute__((always_inline)) {
    Floats right[Vectors];
    BRAZE_UNROLL
    for (int vector = 0; vector < Vectors; ++vector) right[vector] = b(k, vector);
    BRAZE_UNROLL
    for (int row = 0; row < Rows; ++row) {
      const Floats left = splat(rows[row][at]);
      BRAZE_UNROLL
      for (int vector = 0; vector < Vectors; ++vector)
        accumulate(sums[row][vector], left, right[vector]);
    }
  };
  Index k = 0;
  Index at = 0;
  for (const Index whole = depth & -kSteps; k < whole; k += kSteps) {
    BRAZE_UNROLL
    for (int next = 0; next < kSteps; ++next, at += ByRows ? 1 : a.stride) {
      if (next == 0 || !ByRows) hide(at);
      step(k + next, at);
    }
  }
  for (; k < depth; ++k, at += ByRows ? 1 : a.stride) step(k, at);

  BRAZE_UNROLL
  for (int k = 0; k < Rows * Vectors; ++k) {
    finish(k / Vectors, k % Vectors, sums[k / Vectors][k % Vectors]);
  }
}

/// multiply_tile for any number of rows. It stays a function of its own, so that its caller's
/// values do not compete for registers.
template <int Vectors, bool ByRows, class Load, class Finish>
[[gnu::noinline]] void multiply_panel(ScalarMatrix<ByRows> a, Index rows, Index depth, Load b,
                                      Finish finish) {
  for (Index first = 0; first < rows; first += kTileRows) {
    const ScalarMatrix<ByRows> part{a.row(first), a.stride};
    with_constant<kTileRows>(rows - first, [&]<int Rows>() __attribute__((always_inline)) {
      multiply_tile<Rows, Vectors>(part, depth, b, [&](int row, int vector, Floats sum) {
        finish(first + row, vector, sum);
      });
    });
  }
}

}  // namespace braze::codegen_cpu::BRAZE_ISA
