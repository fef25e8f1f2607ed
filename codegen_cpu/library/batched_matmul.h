#pragma once

#include "codegen_cpu/library/operand.h"

namespace braze::codegen_cpu {

/// out = a b, for each position along the batch axes.
struct BatchedMatmul {
  Operand a, b, out;

  [[nodiscard]] int batch_rank() const { return out.rank() - 2; }
  /// Leaves as few batch axes as the strides allow, none of extent 1.
  void simplify();
};

}  // namespace braze::codegen_cpu
