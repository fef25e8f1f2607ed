#pragma once

#include <memory>
#include <vector>

#include "runtime/step.h"

namespace braze::runtime {

/// Several steps as one, with no barrier between them: a thread does the same fraction of each, in
/// order. None may be self-threaded.
Step side_by_side(std::vector<Step> steps);

}  // namespace braze::runtime
