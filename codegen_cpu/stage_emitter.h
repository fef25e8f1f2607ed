#pragma once

#include "codegen_cpu/schedule.h"
#include "lowering/code_writer.h"

namespace braze {

/// Writes the loops of stage number `index`, for one row or run. Outside them are the buffers, the
/// outer loops' variables, each run's start and `<variable>_end`, `status` and `faults`.
void emit_stage(const Schedule& schedule, std::size_t index, CodeWriter& out);

}  // namespace braze
