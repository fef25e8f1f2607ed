#pragma once

#include "codegen_cpu/kernels/simd.h"

// What the kernels pack their operands with.

namespace braze::codegen_cpu::BRAZE_ISA {

/// The transpose of the square whose rows start at lines[k] + at.
template <class T>
BZ_INLINE void load_transposed(const T* const (&lines)[kLanes], Index at, Floats (&rows)[kLanes]) {
  if constexpr (kLanes == 8 && __is_same(T, float)) {
    // Loading halves saves the slow shuffles across them.
    BRAZE_UNROLL
    for (int k = 0; k < kLanes; ++k) {
      rows[k] = bz::join(bz::load<kLanes / 2>(lines[k % 4] + at + k / 4 * 4, bz::All{}),
                         bz::load<kLanes / 2>(lines[k % 4 + 4] + at + k / 4 * 4, bz::All{}));
    }
    return bz::transpose_fours(rows, bz::Indices<kLanes>{});
  }
  BRAZE_UNROLL
  for (int k = 0; k < kLanes; ++k) rows[k] = load(lines[k] + at);
  bz::transpose<kLanes>(rows);
}

/// Each lane of `words` holds several elements.
template <class T>
BZ_INLINE Floats part_of_words(Floats words, int part) {
  if constexpr (sizeof(T) == 1)
    return bz::convert<Real>(Ints(Bits(words) << (24 - 8 * part)) >> 24);
  return Floats(part == 0 ? Bits(words) << 16 : Bits(words) & 0xffff0000);
}

/// Calls `use(k, vector)`, where lane j of the vector is lines[j][k], for each k below `length`.
template <class T, class Use>
BZ_INLINE void transpose_lines(const T* const (&lines)[kLanes], Index length, Use use) {
  const T* own[kLanes];  // A copy, which the stores of `use` cannot be thought to change.
  BRAZE_UNROLL
  for (int lane = 0; lane < kLanes; ++lane) own[lane] = lines[lane];
  Floats vectors[kLanes];
  Index first = 0;
  if constexpr (__is_same(T, bz::bf16) || __is_same(T, bz::i8)) {
    // Whole words are transposed and then taken apart, which needs fewer shuffles.
    constexpr int kParts = sizeof(float) / sizeof(T);
    const float* words[kLanes];
    BRAZE_UNROLL
    for (int lane = 0; lane < kLanes; ++lane)
      words[lane] = reinterpret_cast<const float*>(own[lane]);
    for (; first + kLanes * kParts <= length; first += kLanes * kParts) {
      load_transposed(words, first / kParts, vectors);
      BRAZE_UNROLL
      for (int k = 0; k < kLanes; ++k) {
        BRAZE_UNROLL
        for (int part = 0; part < kParts; ++part)
          use(first + k * kParts + part, part_of_words<T>(vectors[k], part));
      }
    }
  }
  for (; first + kLanes <= length; first += kLanes) {
    load_transposed(own, first, vectors);
    BRAZE_UNROLL
    for (int k = 0; k < kLanes; ++k) use(first + k, vectors[k]);
  }
  if (first == length) return;
  BRAZE_UNROLL
  for (int lane = 0; lane < kLanes; ++lane)
    vectors[lane] = load_first(own[lane] + first, length - first);
  bz::transpose<kLanes>(vectors);
  BRAZE_UNROLL
  for (int k = 0; k < kLanes; ++k) {
    if (first + k < length) use(first + k, vectors[k]);
  }
}

/// Calls `use(row, column, vector)` for each vector of the transpose of a matrix, which
/// `read(row, column)` gives. The transpose's rows are padded with zeros to whole vectors.
template <class Read, class Use>
BZ_INLINE void for_transposed(Index rows, Index columns, const Read& read, const Use& use) {
  for (Index row = 0; row < rows; row += kLanes) {
    for (Index column = 0; column < columns; column += kLanes) {
      Floats square[kLanes];
      BRAZE_UNROLL
      for (int k = 0; k < kLanes; ++k)
        square[k] = row + k < rows ? read(row + k, column) : Floats{};
      bz::transpose<kLanes>(square);
      BRAZE_UNROLL
      for (int k = 0; k < kLanes; ++k) {
        if (column + k < columns) use(column + k, row, square[k]);
      }
    }
  }
}

/// Copies one vector of each of `rows` rows, padding its `lanes` lanes with zeros.
template <class T>
BZ_INLINE void copy_column(const T* from, Index from_stride, Index rows, Index lanes, Real* to,
                           Index to_stride) {
  const auto copy = [&](Index count) __attribute__((always_inline)) {
#pragma unroll 4
    for (; rows > 0; --rows, from += from_stride, to += to_stride)
      store(to, load_first(from, count));
  };
  lanes >= kLanes ? copy(kLanes) : copy(lanes);
}

}  // namespace braze::codegen_cpu::BRAZE_ISA
