#pragma once

#include <optional>

#include "graph/ir/graph.h"

namespace braze::graph {

struct Quantization {
  std::optional<WeightTraits> weights = {};
  bool activations = false;
};

/// Rounds the frozen right operand of each Matmul as its format says, and with `activations` the
/// left one to 8 bits, with a scale and a zero point for each row. The rounding is ordinary nodes
/// around a float32 matmul, as in a model that came quantized, so backends treat both alike.
Graph quantize_layers(Graph graph, const Quantization& quantization);

}  // namespace braze::graph
