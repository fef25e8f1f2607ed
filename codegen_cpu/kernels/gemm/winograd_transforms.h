#pragma once

#include "codegen_cpu/kernels/simd.h"

// Winograd's minimal filtering for three taps. `Pixels` results come from Pixels + 2 products of a
// transformed input and a transformed filter, which are polynomials evaluated at a few points.

namespace braze::codegen_cpu::BRAZE_ISA {

template <int Pixels>
struct Winograd;

/// At 0, 1, -1 and infinity. It only adds and halves, and is as accurate as a direct sum.
template <>
struct Winograd<2> {
  BZ_INLINE static void input(const Floats (&d)[4], Floats (&to)[4]) {
    to[0] = d[0] - d[2];
    to[1] = d[2] + d[1];
    to[2] = d[2] - d[1];
    to[3] = d[3] - d[1];
  }

  BZ_INLINE static void filter(const Floats (&g)[3], Floats (&to)[4]) {
    to[0] = g[0];
    to[1] = (g[0] + g[2] + g[1]) * 0.5F;
    to[2] = (g[0] + g[2] - g[1]) * 0.5F;
    to[3] = g[2];
  }

  BZ_INLINE static void result(const Floats (&m)[4], Floats (&to)[2]) {
    to[0] = m[0] + (m[1] + m[2]);
    to[1] = m[3] + (m[1] - m[2]);
  }
};

/// At 0, a, -a, b, -b and infinity. A pair on each side of 1 keeps the rounding errors small.
template <>
struct Winograd<4> {
  static constexpr Real kA = 0.625F;
  static constexpr Real kB = 1.5F;
  static constexpr Real kAA = kA * kA;
  static constexpr Real kBB = kB * kB;

  BZ_INLINE static Floats plus(Floats x, Real factor, Floats y) {
    return multiply_add(splat(factor), y, x);
  }

  BZ_INLINE static void input(const Floats (&d)[6], Floats (&to)[6]) {
    const Floats even_a = plus(d[4], -kBB, d[2]);
    const Floats odd_a = plus(d[3], -kBB, d[1]);
    const Floats even_b = plus(d[4], -kAA, d[2]);
    const Floats odd_b = plus(d[3], -kAA, d[1]);
    to[0] = plus(even_a, -kAA, plus(d[2], -kBB, d[0]));
    to[1] = plus(even_a, kA, odd_a);
    to[2] = plus(even_a, -kA, odd_a);
    to[3] = plus(even_b, kB, odd_b);
    to[4] = plus(even_b, -kB, odd_b);
    to[5] = plus(plus(d[5], -kBB, d[3]), -kAA, odd_a);
  }

  BZ_INLINE static void filter(const Floats (&g)[3], Floats (&to)[6]) {
    const auto at = [&](Real point, Real other_squared) {
      const Real squared = point * point;
      return plus(plus(g[0], squared, g[2]), point, g[1]) /
             (2 * squared * (squared - other_squared));
    };
    to[0] = g[0] / (kAA * kBB);
    to[1] = at(kA, kBB);
    to[2] = at(-kA, kBB);
    to[3] = at(kB, kAA);
    to[4] = at(-kB, kAA);
    to[5] = g[2];
  }

  BZ_INLINE static void result(const Floats (&m)[6], Floats (&to)[4]) {
    const Floats even_a = m[1] + m[2];
    const Floats odd_a = m[1] - m[2];
    const Floats even_b = m[3] + m[4];
    const Floats odd_b = m[3] - m[4];
    to[0] = m[0] + even_a + even_b;
    to[1] = plus(odd_a * kA, kB, odd_b);
    to[2] = plus(even_a * kAA, kBB, even_b);
    to[3] = plus(plus(m[5], kAA * kA, odd_a), kBB * kB, odd_b);
  }
};

/// Applies `Transform` along both axes of the square that `read(y, x)` gives, and calls
/// `write(y, x, value)` with the results.
template <int From, int To, auto Transform, class Read, class Write>
BZ_INLINE void transform_square(const Read& read, const Write& write) {
  Floats half[From][To];
  BRAZE_UNROLL
  for (int y = 0; y < From; ++y) {
    Floats row[From];
    BRAZE_UNROLL
    for (int x = 0; x < From; ++x) row[x] = read(y, x);
    Transform(row, half[y]);
  }
  BRAZE_UNROLL
  for (int x = 0; x < To; ++x) {
    Floats column[From];
    BRAZE_UNROLL
    for (int y = 0; y < From; ++y) column[y] = half[y][x];
    Floats results[To];
    Transform(column, results);
    BRAZE_UNROLL
    for (int y = 0; y < To; ++y) write(y, x, results[y]);
  }
}

}  // namespace braze::codegen_cpu::BRAZE_ISA
