#pragma once

#include "codegen_gpu/emit/schedule.h"

namespace braze::codegen_gpu {

/// If a pointwise kernel walks some memory across its last outer loop, makes each row a square of
/// two loops. Stages before and after it move those accesses through Local tiles, in memory's
/// order.
void transpose_through_tiles(GpuSchedule& schedule, const Estimates& estimates);

}  // namespace braze::codegen_gpu
