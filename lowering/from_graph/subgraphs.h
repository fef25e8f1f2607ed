#pragma once

#include "lowering/ir/loop_ir.h"

namespace braze::lowering {

/// For a Cond or a While, its two subgraphs as graphs to compile. They take and give tensors laid
/// out as the call's are, so none is copied on the way in or out. Any other step has none.
std::vector<Graph> subgraphs_to_compile(const ProgramStep& step, const Program& program);

}  // namespace braze::lowering
