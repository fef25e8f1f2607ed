#pragma once

#include <span>
#include <string>
#include <vector>

#include "lowering/ir/loop_ir.h"

namespace braze::lowering {

/// The positions of all steps, in an order in which they can run. A group of several is kernels
/// that can run at the same time, and either have one name or all change inputs: what an optimizer
/// does for each of its tensors.
std::vector<std::vector<int>> group_kernels(const Program& program,
                                            std::span<const std::string> names);

}  // namespace braze::lowering
