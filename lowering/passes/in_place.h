#pragma once

#include "lowering/ir/loop_ir.h"

namespace braze::lowering {

/// Lets pointwise work write its result over a temporary that it is the last to read, element for
/// element. The cache then holds one tensor instead of two.
void overwrite_dead_operands(Program& program);

}  // namespace braze::lowering
