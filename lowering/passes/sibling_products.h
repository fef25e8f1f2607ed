#pragma once

#include "lowering/ir/loop_ir.h"

namespace braze::lowering {

/// Whether two products have the same left operand, and may run region by region in turn. One may
/// use what the other writes only if both are cut into the same regions, and only at the row and
/// column that it is computing itself.
bool are_siblings(const ProgramStep& early, const ProgramStep& late, bool have_same_regions);

}  // namespace braze::lowering
