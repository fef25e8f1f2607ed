#pragma once

#include "codegen_cpu/library/gemm/step.h"

// Matmuls whose rows fall into runs, each with a matrix of its own. Only the matrices of runs that
// have rows are read. All operands are row-major, but for the matrices of a GroupedMatmul.

namespace braze::codegen_cpu {

Step grouped_matmul_step(node::GroupedMatmul settings, std::vector<TensorRef> arguments,
                         TensorRef out, Isa isa, std::optional<Epilogue> epilogue);

/// Unless it is grouped, all rows are one run. `all_weight_bytes` are those of the whole program.
Step quantized_matmul_step(node::QuantizedMatmul settings, std::vector<TensorRef> arguments,
                           TensorRef out, Isa isa, std::optional<Epilogue> epilogue,
                           std::int64_t all_weight_bytes);

std::string describe(const node::QuantizedMatmul& settings, Isa isa);

}  // namespace braze::codegen_cpu
