#pragma once

#include <string>

#include "graph/ir/graph.h"

namespace braze::graph {

/// "f32[2, s0]"
std::string to_string(const TensorType& type);
/// The kind's name, then its settings.
std::string to_string(const NodeKind& kind);
/// All that defines a node's value, so equal texts mean equal values.
std::string to_string(const Node& node);
std::string to_string(const Graph& graph);
/// One line for each symbol.
std::string symbols_text(std::span<const std::int64_t> hints, const LowerBounds& lower_bounds);

}  // namespace braze::graph
