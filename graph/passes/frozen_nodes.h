#pragma once

#include <vector>

#include "graph/ir/graph.h"

namespace braze::graph {

/// By NodeId: whether a node keeps its value for as long as the frozen inputs do. An input that the
/// graph updates is not frozen, and in a graph without frozen inputs nothing is.
std::vector<bool> frozen_nodes(const Graph& graph);

}  // namespace braze::graph
