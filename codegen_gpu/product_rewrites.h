#pragma once

#include "graph/graph.h"

namespace braze {

/// Gives products, convolutions and attention their operands in 16 bits, where those were widened
/// for them. Products too thin for a matrix core, and depthwise convolutions, become reductions.
Graph rewrite_products(const Graph& graph);

}  // namespace braze
