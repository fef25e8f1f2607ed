#pragma once

#include <vector>

#include "lowering/ir/loop_ir.h"

namespace braze::lowering {

/// Drops the writes to temporaries that nothing reads, and shrinks each temporary that only one
/// kernel uses to a Local buffer of one row.
void shrink_temporaries(Program& program);

/// By BufferId. Buffers whose lifetimes do not overlap can share memory.
std::vector<Lifetime> lifetimes_of(const Program& program);

}  // namespace braze::lowering
