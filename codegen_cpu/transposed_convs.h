#pragma once

#include "graph/graph.h"

namespace braze {

/// Turns transposed convolutions, such as the gradients of images, into products that braze has
/// kernels for, where that pays.
Graph rewrite_transposed_convs(Graph graph);

}  // namespace braze
