#pragma once

#include "lowering/ir/loop_ir.h"
#include "lowering/ir/tuning.h"

namespace braze::lowering {

/// Gives each stored node a buffer with a layout, and a Call or kernels that fill it. Buffers
/// start with the graph's inputs, then its outputs. With `inline_pointwise` off, each op of the
/// graph has a kernel of its own.
Program lower(const Graph& graph, bool inline_pointwise = true, const Tuning& tuning = {});

}  // namespace braze::lowering
