#pragma once

#include <functional>
#include <optional>
#include <span>

#include "graph/ir/builder.h"

namespace braze::graph {

/// Gets a node, and what has become of each earlier one. Returns its replacement, if it has one.
using Rewrite = std::function<std::optional<Value>(NodeId, std::span<const Value> copies)>;

/// Builds the graph again. What a replacement leaves unused is still there, as dead code.
Graph rewritten(const Graph& graph, const Rewrite& rewrite);

}  // namespace braze::graph
