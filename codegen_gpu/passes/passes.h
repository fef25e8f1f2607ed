#pragma once

#include "graph/ir/graph.h"

namespace braze::codegen_gpu {

/// Writes out the nodes that only the CPU has kernels for: a weight's gradient and an FFT
/// become matmuls, and an embedding bag a scatter.
Graph expand_cpu_calls(Graph graph);

/// Gives matmuls, convolutions and attention their operands in 16 bits, and matmuls their weights
/// in 8, where those were widened for them. Matmuls too thin for a matrix core, depthwise
/// convolutions, and both in float64 become reductions.
Graph rewrite_gemms(Graph graph);

}  // namespace braze::codegen_gpu
