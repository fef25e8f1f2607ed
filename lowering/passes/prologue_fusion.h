#pragma once

#include <functional>

#include "lowering/ir/loop_ir.h"

namespace braze::lowering {

/// Makes a kernel the prologue of the Matmul that alone reads its result, where that result is
/// much larger than what it is made from, as dequantized weights are. It then never reaches memory.
/// `takes_prologue` says for which calls the target can do that.
void fuse_prologues(Program& program, const std::function<bool(const Call&)>& takes_prologue);

}  // namespace braze::lowering
