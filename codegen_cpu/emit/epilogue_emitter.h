#pragma once

#include <string>
#include <vector>

#include "codegen/jit/isa.h"
#include "codegen_cpu/library/gemm/step.h"
#include "lowering/ir/loop_ir.h"

namespace braze::codegen_cpu {

struct EmittedEpilogue {
  std::string source;  ///< Follows the prelude, and defines kKernelSymbol as an Epilogue::Function.
  std::vector<BufferId> buffer_ids;
  double cycles_per_element = 0;
  std::vector<RowsInMemory> epilogue_operands;  ///< What it touches that is as large as the result.
};

/// `call` has an epilogue. If that has loops around those of the rows and columns, their positions
/// follow the region's four numbers.
EmittedEpilogue emit_epilogue(const Call& call, const Program& program, Isa isa);

}  // namespace braze::codegen_cpu
