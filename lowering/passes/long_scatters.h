#pragma once

#include <optional>

#include "lowering/ir/estimates.h"

namespace braze::lowering {

/// True for a kernel that is one scatter, with too few rows and too many writes in each for
/// Tuning::gpu_threads to do them in order.
bool is_long_scatter(const Kernel& kernel, const Estimates& estimates, double gpu_threads);

/// The op with which a scatter's store combines the element that is there, if it does.
std::optional<Op> combining_op(const Stage& scatter);

/// Rewrites each long scatter that overwrites, so that its writes may run in any order and the last
/// still wins: kernels before it find the last writer of each element.
void elect_last_writers(Program& program, double gpu_threads);

}  // namespace braze::lowering
