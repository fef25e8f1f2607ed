#pragma once

#include "codegen_cpu/kernels/row_kernels.h"
#include "codegen_cpu/kernels/simd.h"

namespace braze::codegen_cpu::BRAZE_ISA {

BZ_INLINE Index clamped(Index value, Index last) { return value < 0 ? 0 : smaller(value, last); }

/// Sums `Vectors` vectors of each row, from `column` on. The last may be partial.
template <int Vectors>
void sum_columns(const Bags& bags, Index first, Index end, Index column) {
  // Rows lie anywhere in a large table, so only a prefetch hides their latency.
  constexpr Index kAhead = 32;
  constexpr Index kLine = 64 / sizeof(float);
  const Index width = smaller(bags.width - column, Vectors * kLanes);
  const auto row_of = [&](Index entry) __attribute__((always_inline)) {
    return bags.table + clamped(bags.indices[entry], bags.rows - 1) * bags.row_stride + column;
  };
  const auto lanes_of = [&](int v) { return v + 1 < Vectors ? kLanes : width - v * kLanes; };
  for (Index bag = first; bag < end; ++bag) {
    Floats sums[Vectors] = {};
    const Index last = bags.rows > 0 ? clamped(bags.bounds[bag + 1], bags.entries) : 0;
    for (Index entry = clamped(bags.bounds[bag], last); entry < last; ++entry) {
      // A prefetch may go anywhere, so its index needs no clamp.
      const std::uintptr_t later =
          reinterpret_cast<std::uintptr_t>(bags.table + column) +
          sizeof(float) * bags.indices[smaller(entry + kAhead, bags.entries - 1)] * bags.row_stride;
      BRAZE_UNROLL
      for (Index at = 0; at < Vectors * kLanes; at += kLine)
        __builtin_prefetch(reinterpret_cast<const float*>(later) + at);
      const float* row = row_of(entry);
      const Floats weight = splat(bags.weights != nullptr ? bags.weights[entry] : 1);
      BRAZE_UNROLL
      for (int v = 0; v < Vectors; ++v)
        sums[v] = multiply_add(load_first(row + v * kLanes, lanes_of(v)), weight, sums[v]);
    }
    BRAZE_UNROLL
    for (int v = 0; v < Vectors; ++v)
      store_first(bags.out + bag * bags.width + column + v * kLanes, sums[v], lanes_of(v));
  }
}

inline void sum_bags(const Bags& bags, Index first, Index end) {
  constexpr int kMostVectors = 8;
  for (Index column = 0; column < bags.width; column += kMostVectors * kLanes) {
    with_constant<kMostVectors>(round_up(bags.width - column, kLanes) / kLanes, [&]<int Vectors>() {
      sum_columns<Vectors>(bags, first, end, column);
    });
  }
}

}  // namespace braze::codegen_cpu::BRAZE_ISA
