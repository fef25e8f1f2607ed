#include <algorithm>

#include "graph/passes/passes.h"
#include "graph/passes/rewriting.h"

namespace braze::graph {
namespace {

/// A cheaper op costs less than the buffer that its result would need.
constexpr int kLeastCost = 8;

/// By node and axis: whether the value is the same all along that axis.
std::vector<std::vector<bool>> uniform_axes(const Graph& graph) {
  std::vector<std::vector<bool>> uniform;
  for (const Node& node : graph.nodes) {
    const std::vector<Expr> axes = axes_of(node.type.shape);
    const auto is_uniform = [&](std::size_t k) {
      if (node.as<node::Literal>()) return true;
      if (const auto* input = node.as<node::Input>()) return input->strides[k] == 0;
      if (const auto* index = node.as<node::Index>()) return !index->value.uses(axes[k]);
      if (node.as<node::Pointwise>())
        return std::ranges::all_of(node.inputs, [&](NodeId id) -> bool { return uniform[id][k]; });
      if (!is_view(node)) return false;
      const std::vector<Expr>& indices = node.as<node::Reindex>()->map.indices;
      for (std::size_t own = 0; own < indices.size(); ++own) {
        if (indices[own].uses(axes[k]) && !uniform[node.inputs[0]][own]) return false;
      }
      return true;
    };
    std::vector<bool> flags(axes.size());
    for (std::size_t k = 0; k < axes.size(); ++k) flags[k] = axes[k] == 0 || is_uniform(k);
    uniform.push_back(std::move(flags));
  }
  return uniform;
}

}  // namespace

Graph delay_broadcasts(Graph graph) {
  const std::vector<std::vector<bool>> uniform = uniform_axes(graph);
  const auto compact_shape = [&](const Node& node, NodeId id) {
    Shape shape = node.type.shape;
    for (std::size_t k = 0; k < shape.size(); ++k) {
      if (uniform[id][k] && provably_le(1, shape[k])) shape[k] = 1;
    }
    return shape;
  };
  const auto is_repeated = [&](pattern::Matcher& matcher, NodeId id) {
    const Node& node = matcher.graph[id];
    const auto* pointwise = node.as<node::Pointwise>();
    return pointwise != nullptr && op_info(pointwise->op).cost >= kLeastCost &&
           compact_shape(node, id) != node.type.shape;
  };
  return rewrite(std::move(graph), is_repeated, [&](const Site& site) {
    const Shape shape = compact_shape(site.node, site.id);
    std::vector<Value> operands;
    for (const NodeId id : site.node.inputs)
      operands.push_back(site.builder.reindex(site.copies[id], shape, {axes_of(shape)}));
    return site.builder.broadcast(
        site.builder.add(site.node.kind, operands, {site.node.type.dtype, shape}),
        site.node.type.shape);
  });
}

}  // namespace braze::graph
