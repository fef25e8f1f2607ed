#pragma once

#include "graph/ir/graph.h"

namespace braze::codegen_gpu {

/// Gives matmuls, convolutions and attention their operands in 16 bits, and matmuls their weights
/// in 8, where those were widened for them. Matmuls too thin for a matrix core, and depthwise
/// convolutions, become reductions.
Graph rewrite_gemms(Graph graph);

}  // namespace braze::codegen_gpu
