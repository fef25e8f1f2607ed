#pragma once

#include <functional>
#include <optional>

#include "lowering/ir/loop_ir.h"

namespace braze::codegen_gpu {

/// Any kind of GEMM as a batch of matmuls. A convolution's batches are its groups, and its rows are
/// pixels.
struct GemmProblem {
  /// Where an operand has the element of a batch, a row or column of the result, and a depth.
  using Place = std::function<IndexMap(const Expr& batch, const Expr& line, const Expr& depth)>;

  Expr batches, rows, columns, depth;
  Place left, right;
  bool is_conv = false;
  /// Of a grouped matmul. Its batches are its matrices, which share the rows out among them.
  std::optional<TensorRef> ends = {};
  /// If it is set, the right operand is packed, and has no Place.
  const node::QuantizedMatmul* quantized = nullptr;
};

GemmProblem gemm_problem(const Call& call);

}  // namespace braze::codegen_gpu
