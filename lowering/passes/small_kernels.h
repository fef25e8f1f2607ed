#pragma once

#include "lowering/ir/loop_ir.h"

namespace braze::lowering {

/// Below this many iterations, threads and caches do not matter.
inline constexpr double kSmallWork = 8192;

/// Moves a small kernel ahead of the large ones just before it that read the same buffer. Left
/// in place, it could block their fusion with a later kernel that needs its result.
void hoist_small_kernels(Program& program);

}  // namespace braze::lowering
