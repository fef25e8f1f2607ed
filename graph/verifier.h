#pragma once

#include "graph/graph.h"

namespace braze {

/// Throws an Internal error unless `node`, at position `id`, fits its inputs in `graph`.
void verify(const Graph& graph, const Node& node, NodeId id);
void verify(const Graph& graph);

}  // namespace braze
