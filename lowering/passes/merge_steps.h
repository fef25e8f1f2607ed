#pragma once

#include <functional>

#include "lowering/ir/loop_ir.h"

namespace braze::lowering {

/// Marks the steps that can run with the one before, with no barrier between them. That saves the
/// cost of a step where an optimizer does the same for each of many small tensors. For GEMMs with
/// one left operand, such as the projections of attention, it also keeps that operand in the cache.
/// It moves steps to bring those together. `can_merge` says which GEMMs the target can run so.
void merge_steps(Program& program, const std::function<bool(const Call&)>& can_merge);

}  // namespace braze::lowering
