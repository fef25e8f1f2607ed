#pragma once

#include "graph/ir/graph.h"

namespace braze::graph {

/// Writes out each Attention whose subgraphs no kernel has built in: a matmul, those subgraphs, a
/// softmax and a second matmul.
Graph expand_attention(Graph graph);

}  // namespace braze::graph
