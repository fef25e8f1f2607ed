#pragma once

#include "graph/ir/graph.h"

namespace braze::graph {

/// Finds attention that a model has written out, softmax(q @ k * scale + mask) @ v, and makes it an
/// Attention node, whose kernels never store the scores. Nothing else may use those. There may be
/// any number of constant factors, and one mask, added or filled in.
Graph fuse_attention(Graph graph);

}  // namespace braze::graph
