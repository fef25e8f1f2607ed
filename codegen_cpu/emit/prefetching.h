#pragma once

#include "codegen_cpu/emit/schedule.h"

namespace braze::codegen_cpu {

/// Makes a kernel that is too large for a core's caches fetch its memory ahead of time.
void add_prefetches(Schedule& schedule, const Estimates& estimates);

}  // namespace braze::codegen_cpu
