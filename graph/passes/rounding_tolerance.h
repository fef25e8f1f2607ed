#pragma once

#include "graph/ir/graph.h"

namespace braze::graph {

/// Sets `may_spread_error` on each Conv whose result only reaches ops that keep a small error
/// small. Otherwise a count of 0 could become 1e-7, and flip a comparison here or in the caller.
Graph allow_spread_error(Graph graph);

}  // namespace braze::graph
