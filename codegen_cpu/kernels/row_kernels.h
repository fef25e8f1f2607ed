#pragma once

// Plain data only: this header is shared with files that are compiled for other processors.

#include <cstddef>
#include <cstdint>

namespace braze::codegen_cpu {

/// How the rows of a tensor are sorted. Strides are in elements.
struct Sort {
  /// Scratch has four arrays of words, each this much longer than a row.
  static constexpr std::int64_t kPadding = 16;

  std::int64_t length, value_stride, position_stride;
  int value_bytes;
  int word_bytes;          ///< 4 or 8: enough for a value, and for a position.
  std::uint64_t infinity;  ///< Its bits, or 0 for integers.
  std::uint64_t flip;      ///< The bits to invert for signed integers and for descending order.
};

/// The operands of an EmbeddingBag, each contiguous along its last axis.
struct Bags {
  const float* table;
  std::int64_t rows, row_stride, width;
  const std::int64_t* indices;
  std::int64_t entries;
  const std::int64_t* bounds;
  const float* weights;  ///< Or null.
  float* out;
};

/// An Fft of row-major operands. Widths count floats or doubles.
struct FftPlan {
  /// Scratch has two arrays of vectors, each this much longer than twice `points`.
  static constexpr std::int64_t kPadding = 18;

  std::int64_t length, in_width, out_width;
  std::int64_t points;  ///< Of the complex transform. Real samples go in pairs, if they can.
  bool inverse, is_real;
  const std::int64_t* radices;  ///< Their product is `points`. Each is 2, 4 or odd.
  const void* roots;  ///< The cosine and sine of each of `length` steps around the circle.
};

struct RowKernels {
  /// Writes the positions that belong at places [first, end) of a stable order.
  void (*sort)(const Sort& sort, const void* values, std::int64_t* positions, std::int64_t first,
               std::int64_t end, std::byte* scratch);
  void (*sum_bags)(const Bags& bags, std::int64_t first, std::int64_t end);
};

}  // namespace braze::codegen_cpu
