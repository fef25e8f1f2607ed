#pragma once

#include "codegen_cpu/kernels/attention/microkernel.h"
#include "codegen_cpu/kernels/transpose.h"

// Right operands for attention's matmuls, as panels of a tile's width, one after the other.

namespace braze::codegen_cpu::BRAZE_ISA {

inline constexpr Index kTileWidth = kTileVectors * kLanes;

/// `count` rows of `size` elements.
struct Rows {
  const Real* data;
  Index stride, count, size;
};

/// Lanes hold the rows, times `scale`. Spare lanes repeat the last row.
inline void pack_transposed(const Rows& rows, Real scale, Real* panels) {
  for (Index first = 0; first < rows.count; first += kLanes) {
    const Real* lines[kLanes];
    for (int k = 0; k < kLanes; ++k)
      lines[k] = rows.data + smaller(first + k, rows.count - 1) * rows.stride;
    const Index lane = first % kTileWidth;
    transpose_lines(lines, rows.size,
                    [to = panels + (first - lane) * rows.size + lane, scale](Index d, Floats x) {
                      store(to + d * kTileWidth, x * scale);
                    });
  }
}

/// Lanes hold the columns.
inline void pack_columns(const Rows& rows, Real* panels) {
  for (Index at = 0; at < rows.size; at += kLanes) {
    const Index lane = at % kTileWidth;
    copy_column(rows.data + at, rows.stride, rows.count, rows.size - at,
                panels + (at - lane) * rows.count + lane, kTileWidth);
  }
}

/// Multiplies `rows` rows of `left` by the part of a panel that has `lanes` lanes.
template <bool ByRows, class Finish>
void multiply_packed(ScalarMatrix<ByRows> left, Index rows, Index depth, const Real* panel,
                     Index lanes, const Finish& finish) {
  with_constant<kTileVectors>(round_up(lanes, kLanes) / kLanes, [&]<int Vectors>() {
    multiply_panel<Vectors>(
        left, rows, depth,
        [panel](Index k, int v) { return load(panel + k * kTileWidth + v * kLanes); }, finish);
  });
}

/// Stores the dot products of `left`'s rows with `count` rows that pack_transposed has packed.
inline void multiply_transposed(const Rows& left, const Real* panels, Index count, Real* to,
                                Index stride) {
  for (Index at = 0; at < count; at += kTileWidth) {
    multiply_packed(ScalarRows{left.data, left.stride}, left.count, left.size,
                    panels + at * left.size, count - at,
                    [to = to + at, stride](Index row, int v, Floats sum) {
                      store(to + row * stride + v * kLanes, sum);
                    });
  }
}

}  // namespace braze::codegen_cpu::BRAZE_ISA
