#pragma once

#include "graph/ir/graph.h"

namespace braze::graph {

/// Removes the nodes that no output, update or effect depends on. Inputs stay.
Graph eliminate_dead_code(Graph graph);

/// Moves each Assert up to its condition, though not past another effect. It then comes before the
/// write that it guards.
Graph hoist_checks(Graph graph);

/// Moves the checks that only look at inputs, such as of indices, ahead of all other work.
Graph check_inputs_first(Graph graph);

}  // namespace braze::graph
