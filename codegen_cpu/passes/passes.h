#pragma once

#include "codegen/jit/isa.h"
#include "graph/ir/graph.h"

namespace braze::codegen_cpu {

/// Turns transposed convolutions, such as the gradients of images, into GEMMs that braze has
/// kernels for, where that pays.
Graph rewrite_transposed_convs(Graph graph);

/// Lets matmuls and convolutions read the 8 or 16 bits that their operands were widened from.
/// Those of two quantized operands become integer ones, of uint8 by int8.
Graph narrow_gemms(Graph graph, Isa isa);

}  // namespace braze::codegen_cpu
