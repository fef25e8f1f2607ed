#pragma once

#include "graph/graph.h"
#include "jit/isa.h"

namespace braze {

/// Lets products and convolutions read the 8 or 16 bits that their operands were widened from.
/// Those of two quantized operands become integer ones, of uint8 by int8.
Graph narrow_products(Graph graph, Isa isa);

}  // namespace braze
