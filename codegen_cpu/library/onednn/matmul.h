#pragma once

#include <memory>

#include "codegen_cpu/library/operand.h"

namespace braze::codegen_cpu {

/// Whether the last two axes are laid out as matmul_step needs them.
bool is_blas_matrix(const Layout& layout);

/// matmul_step, for known sizes.
std::unique_ptr<const BoundStep> bind_matmul(Operand a, Operand b, Operand out, int threads);

}  // namespace braze::codegen_cpu
