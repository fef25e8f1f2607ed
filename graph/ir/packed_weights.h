#pragma once

#include "graph/ir/builder.h"

namespace braze::graph {

/// Matrices [matrices, columns, depth] that are quantized in groups along their depth, as a
/// QuantizedMatmul takes them. A weight is (code - 2^(bits - 1)) * scale + offset.
///
/// Columns lie in panels of kPackedColumns, and the last is padded. Each byte of a word holds the
/// code of the next position along the depth. With 4 bits, the low halves of the four bytes come
/// first, so that one mask or one shift gives the operand of an 8-bit dot product.
struct PackedWeights {
  int bits = 8;
  Value words;   ///< int32 [matrices, panels, depth * bits / 32, kPackedColumns]
  Value scales;  ///< bfloat16 or float32 [matrices, panels, groups, kPackedColumns]
  std::optional<Value> offsets = {};  ///< Like the scales.

  /// From int32 codes [matrices, columns, depth], and scales [matrices, columns, groups].
  static PackedWeights pack(int bits, Value codes, Value scales, DType scale_dtype,
                            std::optional<Value> offsets = {});

  [[nodiscard]] Expr depth() const { return words.size(2) * (32 / bits); }

  /// `left` is [..., depth], and the result [..., columns]. With `factors` [depth], `left` is
  /// multiplied by those and may be rounded. With `ends`, it is a grouped matmul.
  [[nodiscard]] Value matmul(Value left, const Expr& columns, std::optional<Value> factors = {},
                             std::optional<Value> ends = {}) const;

  /// The float32 weights at `at`, which is a matrix, a column and a position along the depth, in
  /// the terms of Builder::reindex.
  [[nodiscard]] Value unpack(const Shape& shape, std::span<const Expr, 3> at,
                             const std::vector<Value>& index_operands = {}) const;
};

}  // namespace braze::graph
