#pragma once

#include <memory>
#include <vector>

#include "runtime/executable.h"

// Steps that run executables of their own, so that a branch or a loop needs no help from the host.
// Those have the symbols of the plan around them, and the layouts of the step's tensors.

namespace braze::runtime {

struct ControlFlow {
  std::shared_ptr<const Executable> first, second;
  std::vector<TensorRef> arguments, results;
};

/// Runs `first` if argument 0 is true, or else `second`, on the other arguments.
Step cond_step(ControlFlow flow);

/// Runs `second` for as long as `first` gives true. The results start as the first arguments.
Step while_step(ControlFlow flow);

/// Runs `first` as the body of `loop`.
Step for_step(ControlFlow flow, const node::For& loop);

}  // namespace braze::runtime
