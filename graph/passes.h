#pragma once

#include "graph/graph.h"

namespace braze {

/// Removes the nodes that no output, update or effect depends on. Inputs stay.
Graph eliminate_dead_code(Graph graph);

}  // namespace braze
