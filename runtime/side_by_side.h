#pragma once

#include <memory>
#include <vector>

#include "runtime/step.h"

namespace braze::runtime {

/// Several steps as one, with no barrier between them: a thread does the same fraction of each, in
/// order. None may be self-threaded.
std::shared_ptr<const Step> side_by_side(std::vector<std::shared_ptr<const Step>> steps);

}  // namespace braze::runtime
