#pragma once

#include "lowering/ir/loop_ir.h"

namespace braze::lowering {

/// Within each kernel, runs stages with matching loops as one, so that they share loads and hand
/// values over in registers.
void merge_stages(Program& program);

}  // namespace braze::lowering
