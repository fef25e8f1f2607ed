#pragma once

#include <span>
#include <vector>

#include "runtime/plan.h"
#include "runtime/tensor.h"

namespace braze::runtime {

/// A pause between steps, in which the host takes back the inputs that are done with, and allocates
/// the outputs that are written next.
struct Handover {
  int before_step = 0;
  std::vector<int> inputs = {};  ///< These two are positions in the lists that were given.
  std::vector<int> outputs = {};
};

struct SizedBuffers {
  std::span<const BufferId> ids;
  std::span<const Layout> layouts;
};

/// The first is before step 0. There are few enough that they cost next to no time.
std::vector<Handover> plan_handovers(const Plan& plan, SizedBuffers inputs, SizedBuffers outputs);

}  // namespace braze::runtime
