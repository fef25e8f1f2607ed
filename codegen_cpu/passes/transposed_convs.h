#pragma once

#include "graph/ir/graph.h"

namespace braze::codegen_cpu {

/// Turns transposed convolutions, such as the gradients of images, into GEMMs that braze has
/// kernels for, where that pays.
Graph rewrite_transposed_convs(Graph graph);

}  // namespace braze::codegen_cpu
