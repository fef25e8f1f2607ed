#include "codegen_cpu/library/batched_matmul.h"

#include "codegen_cpu/library/onednn/matmul.h"

namespace braze::codegen_cpu {
namespace {

bool continues(const Layout& layout, int axis) {
  return layout.sizes[axis + 1] == 1 ||
         layout.strides[axis] == layout.sizes[axis + 1] * layout.strides[axis + 1];
}

void remove_axis(Layout& layout, int axis) {
  layout.sizes.erase(layout.sizes.begin() + axis);
  layout.strides.erase(layout.strides.begin() + axis);
}

void merge_axis(Layout& layout, int axis) {
  if (layout.sizes[axis + 1] == 1) layout.strides[axis + 1] = layout.strides[axis];
  layout.sizes[axis + 1] *= layout.sizes[axis];
  remove_axis(layout, axis);
}

/// Matrices that all meet the same `b` are one taller matrix.
void fold_into_rows(BatchedMatmul& gemm, int axis) {
  Operand taller = gemm.a;
  merge_axis(taller, axis);
  if (!is_blas_matrix(taller)) return;
  gemm.a = std::move(taller);
  merge_axis(gemm.out, axis);
  remove_axis(gemm.b, axis);
}

}  // namespace

void BatchedMatmul::simplify() {
  for (int axis = batch_rank() - 1; axis >= 0; --axis) {
    if (out.sizes[axis] == 1) {
      for (Operand* operand : {&a, &b, &out}) remove_axis(*operand, axis);
    } else if (axis + 1 < batch_rank()) {
      if (!continues(a, axis) || !continues(b, axis) || !continues(out, axis)) continue;
      for (Operand* operand : {&a, &b, &out}) merge_axis(*operand, axis);
    } else if (b.strides[axis] == 0 && continues(a, axis) && continues(out, axis)) {
      fold_into_rows(*this, axis);
    }
  }
}

}  // namespace braze::codegen_cpu
