#pragma once

#include "graph/ir/graph.h"

namespace braze::graph {

/// Turns each matmul, softmax, matmul into an Attention, if nothing else uses its scores. They may
/// be scaled by constants and have one mask. The nodes that this replaces are left for dead.
Graph recognize_attention(Graph graph);

}  // namespace braze::graph
