#pragma once

#include <optional>

#include "lowering/ir/estimates.h"
#include "lowering/ir/tuning.h"
#include "lowering/passes/fusion_legality.h"

namespace braze::lowering {

/// A quick test, before the work of joining them.
std::optional<Refusal> too_large_together(const Kernel& first, const Kernel& second);

/// Nothing if `joined` should be faster than `first` followed by `second`.
std::optional<Refusal> unprofitable(const Kernel& first, const Kernel& second, const Kernel& joined,
                                    const Estimates& estimates, const Tuning& tuning);

}  // namespace braze::lowering
