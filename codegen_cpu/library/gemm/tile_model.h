#pragma once

#include "codegen_cpu/library/gemm/pricing.h"

namespace braze::codegen_cpu {

/// The cost model of the tile kernels, for a region of `rows` by `columns`.
Priced price_tiles(const GemmProblem& problem, const GemmKernel& kernel, bool is_prepacked,
                   std::int64_t rows, std::int64_t columns);

}  // namespace braze::codegen_cpu
