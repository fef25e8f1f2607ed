#pragma once

#include "codegen/code_writer.h"
#include "codegen_cpu/emit/schedule.h"

namespace braze::codegen_cpu {

/// Writes the loops of stage number `index`, for one row or run. Outside them are the buffers, the
/// outer loops' variables, each run's start and `<variable>_end`, `status` and `faults`.
void emit_stage(const Schedule& schedule, std::size_t index, CodeWriter& out);

}  // namespace braze::codegen_cpu
