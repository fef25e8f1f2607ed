#pragma once

#include "codegen_gpu/emit/schedule.h"

namespace braze::codegen_gpu {

/// Gives each buffer a home and its accesses the offsets there, and puts barriers between the
/// stages whose threads use each other's results.
void place_local_buffers(GpuSchedule& schedule);

}  // namespace braze::codegen_gpu
