#include "graph/passes/frozen_nodes.h"

#include <algorithm>

namespace braze::graph {
namespace {

bool has_symbols(std::span<const Expr> exprs) {
  return std::ranges::any_of(exprs, [](const Expr& expr) { return expr.uses(AtomKind::Symbol); });
}

bool has_symbols(const IndexMap& map) {
  return has_symbols(map.indices) || has_symbols(map.conditions);
}

bool has_symbols(const Node& node) {
  if (has_symbols(node.type.shape)) return true;
  if (const auto* input = node.as<node::Input>()) return has_symbols(input->strides);
  if (const auto* index = node.as<node::Index>()) return index->value.uses(AtomKind::Symbol);
  if (const auto* reindex = node.as<node::Reindex>()) return has_symbols(reindex->map);
  const auto* scatter = node.as<node::Scatter>();
  return scatter != nullptr && has_symbols(scatter->map);
}

}  // namespace

std::vector<bool> frozen_nodes(const Graph& graph) {
  std::vector<bool> frozen(graph.nodes.size());
  for (const NodeId id : graph.inputs) {
    frozen[id] = graph[id].as<node::Input>()->frozen && !has_symbols(graph[id]);
  }
  for (const Update& update : graph.updates) frozen[update.input] = false;
  const auto is_frozen = [&](NodeId id) -> bool { return frozen[id]; };
  if (std::ranges::none_of(graph.inputs, is_frozen)) return frozen;
  for (NodeId id = 0; id < std::ssize(frozen); ++id) {
    const Node& node = graph[id];
    if (node.as<node::Input>()) continue;
    frozen[id] =
        !has_effect(node) && std::ranges::all_of(node.inputs, is_frozen) && !has_symbols(node);
  }
  return frozen;
}

}  // namespace braze::graph
