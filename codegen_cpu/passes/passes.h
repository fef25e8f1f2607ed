#pragma once

#include "codegen/jit/isa.h"
#include "graph/ir/graph.h"

namespace braze::codegen_cpu {

/// Gives each convolution and each weight's gradient the form with the fastest kernel: its own, a
/// usual convolution for a transposed one, a matmul, or a reduction.
Graph rewrite_convs(Graph graph, Isa isa);

/// Rewrites the matmuls whose shapes leave register tiles or threads idle. Tiny matrices become
/// reductions, a few columns become a few rows, and a long depth is cut into a batch (split-K).
Graph reshape_matmuls(Graph graph);

/// Lets GEMMs read the 8 or 16 bits that their operands were widened from.
/// Those of two quantized operands become integer ones, of uint8 by int8.
Graph narrow_gemms(Graph graph, Isa isa);

/// On a processor with tile kernels, gives attention between casts from and to bfloat16 that dtype
/// itself.
Graph narrow_attention(Graph graph, Isa isa);

}  // namespace braze::codegen_cpu
