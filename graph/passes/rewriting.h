#pragma once

#include <span>

#include "graph/ir/builder.h"
#include "graph/ir/pattern.h"

namespace braze::graph {

/// A node that a rewrite may replace. Its graph is being copied, and the nodes before it have been.
struct Site {
  pattern::Matcher& matcher;  ///< On the old graph.
  NodeId id;
  const Node& node;
  Builder& builder;
  std::span<const Value> copies;  ///< By their ids in the old graph.

  [[nodiscard]] Value input(std::size_t k) const { return copies[node.inputs[k]]; }
};

/// Offers each node that matches `root` to `replace`, which may add nodes and return the one that
/// takes its place. The variables of `root` are bound anew for each node. Dead code is then
/// removed, such as what a failed attempt has added.
Graph rewrite(Graph graph, const pattern::Pattern& root,
              const std::function<std::optional<Value>(const Site&)>& replace);

}  // namespace braze::graph
