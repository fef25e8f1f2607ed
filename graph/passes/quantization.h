#pragma once

#include <cstdint>

#include "graph/ir/graph.h"

namespace braze::graph {

enum class Quantization : std::uint8_t { None, Int8, Int8Weights };

/// Rounds the frozen right operand of each Matmul to 8 bits with a scale for each column, and for
/// Int8 the left one with a scale and a zero for each row. The matmuls stay in float32, on values
/// in which as_quantized() finds those bits again.
Graph quantize_layers(Graph graph, Quantization mode);

}  // namespace braze::graph
