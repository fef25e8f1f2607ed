#pragma once

#include "lowering/loop_ir.h"

namespace braze {

/// Below this many iterations, threads and caches do not matter.
inline constexpr double kSmallWork = 8192;

/// Moves a small kernel ahead of the large ones just before it that read the same buffer. Left
/// there, it could keep them from joining a later pass over that buffer which needs its result.
void hoist_small_kernels(Program& program);

}  // namespace braze
