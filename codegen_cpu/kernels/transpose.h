#pragma once

#include <type_traits>

#include "codegen_cpu/kernels/weight_loads.h"

namespace braze::codegen_cpu::BRAZE_ISA {

/// Zips the first or second halves of each group of four lanes.
template <int Half, int... Lane>
BRAZE_INLINE Floats zip(Floats a, Floats b, Lanes<Lane...> /*lanes*/) {
  return __builtin_shufflevector(a, b,
                                 (Lane % 2 * kLanes + Lane / 4 * 4 + Lane % 4 / 2 + 2 * Half)...);
}

/// With a smaller `Group`, the larger blocks have been exchanged already.
template <int Group = kLanes / 2>
BRAZE_INLINE void transpose(Floats (&rows)[kLanes]) {
  if constexpr (Group >= 4) {
    BRAZE_UNROLL
    for (int row = 0; row < kLanes; ++row) {
      if ((row & Group) == 0) exchange<Group>(rows[row], rows[row + Group], kAllLanes);
    }
    transpose<Group / 2>(rows);
  } else {
    BRAZE_UNROLL
    for (int step = 0; step < kLanes / 2; ++step) {
      Floats* four = rows + step / 2 * 4;
      const Floats old[] = {four[0], four[1], four[2], four[3]};
      BRAZE_UNROLL
      for (int k = 0; k < 2; ++k) {
        four[2 * k] = zip<0>(old[k], old[k + 2], kAllLanes);
        four[2 * k + 1] = zip<1>(old[k], old[k + 2], kAllLanes);
      }
    }
  }
}

/// The transpose of the square whose rows start at lines[k] + at.
template <class T>
BRAZE_INLINE void load_transposed(const T* const (&lines)[kLanes], Index at,
                                  Floats (&rows)[kLanes]) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  if constexpr (std::is_same_v<T, float>) {
    // Loading halves saves the slow shuffles across them.
    BRAZE_UNROLL
    for (int k = 0; k < kLanes; ++k) {
      rows[k] =
          _mm256_loadu2_m128(lines[k % 4 + 4] + at + k / 4 * 4, lines[k % 4] + at + k / 4 * 4);
    }
    return transpose<2>(rows);
  }
#endif
  BRAZE_UNROLL
  for (int k = 0; k < kLanes; ++k) rows[k] = load(lines[k] + at);
  transpose(rows);
}

/// Calls `use(k, vector)`, where lane j of the vector is lines[j][k], for each k below `length`.
template <class T, class Use>
BRAZE_INLINE void transpose_lines(const T* const (&lines)[kLanes], Index length, Use use) {
  const T* own[kLanes];  // A copy, which the stores of `use` cannot be thought to change.
  BRAZE_UNROLL
  for (int lane = 0; lane < kLanes; ++lane) own[lane] = lines[lane];
  Floats vectors[kLanes];
  Index first = 0;
  if constexpr (std::is_same_v<T, BFloat16> || std::is_same_v<T, std::int8_t>) {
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
  transpose(vectors);
  BRAZE_UNROLL
  for (int k = 0; k < kLanes; ++k) {
    if (first + k < length) use(first + k, vectors[k]);
  }
}

/// Calls `use(row, column, vector)` for each vector of the transpose of a matrix, which
/// `read(row, column)` gives. The transpose's rows are padded with zeros to whole vectors.
template <class Read, class Use>
BRAZE_INLINE void for_transposed(Index rows, Index columns, const Read& read, const Use& use) {
  for (Index row = 0; row < rows; row += kLanes) {
    for (Index column = 0; column < columns; column += kLanes) {
      Floats square[kLanes];
      BRAZE_UNROLL
      for (int k = 0; k < kLanes; ++k)
        square[k] = row + k < rows ? read(row + k, column) : Floats{};
      transpose(square);
      BRAZE_UNROLL
      for (int k = 0; k < kLanes; ++k) {
        if (column + k < columns) use(column + k, row, square[k]);
      }
    }
  }
}

}  // namespace braze::codegen_cpu::BRAZE_ISA
