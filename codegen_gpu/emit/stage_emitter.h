#pragma once

#include "codegen_gpu/emit/kernel_writer.h"
#include "codegen_gpu/emit/schedule.h"

namespace braze::codegen_gpu {

/// Writes one stage. The outer loops' variables, `Row` (the team's type), `member` and `live`
/// (whether the team has a row) are in scope.
void emit_gpu_stage(const GpuSchedule& schedule, std::size_t index, KernelWriter& out);

/// The loops as counters, the last with `lanes`.
std::vector<Counter> counters_of(std::span<const Loop> loops, int lanes);

}  // namespace braze::codegen_gpu
