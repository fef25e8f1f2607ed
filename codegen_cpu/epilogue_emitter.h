#pragma once

#include <string>
#include <vector>

#include "codegen_cpu/library/product_step.h"
#include "jit/isa.h"
#include "lowering/loop_ir.h"

namespace braze {

struct EmittedEpilogue {
  std::string source;  ///< Follows the prelude, and defines kKernelSymbol as an Epilogue::Function.
  std::vector<BufferId> buffer_ids;
  double cycles_per_element = 0;
  std::vector<RowsInMemory> companions;  ///< What it touches that is as large as the result.
};

/// `call` has an epilogue.
EmittedEpilogue emit_epilogue(const Call& call, const Program& program, Isa isa);

}  // namespace braze
