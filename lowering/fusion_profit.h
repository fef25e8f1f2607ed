#pragma once

#include <optional>

#include "lowering/estimates.h"
#include "lowering/fusion_legality.h"
#include "lowering/tuning.h"

namespace braze {

/// A quick test, before the work of joining them.
std::optional<Refusal> too_large_together(const Kernel& first, const Kernel& second);

/// Nothing if `joined` should be faster than `first` followed by `second`.
std::optional<Refusal> unprofitable(const Kernel& first, const Kernel& second, const Kernel& joined,
                                    const Estimates& estimates, const Tuning& tuning);

}  // namespace braze
