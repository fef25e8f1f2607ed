#include <algorithm>

#include "graph/passes/passes.h"

namespace braze::graph {
namespace {

std::vector<NodeId*> roots_of(Graph& graph) {
  std::vector<NodeId*> roots;
  for (NodeId& input : graph.inputs) roots.push_back(&input);
  for (Output& output : graph.outputs) roots.push_back(&output.value);
  for (Update& update : graph.updates) roots.insert(roots.end(), {&update.input, &update.value});
  return roots;
}

std::vector<NodeId> all_nodes(const Graph& graph) {
  return axis_range(0, static_cast<int>(graph.nodes.size()));
}

/// The graph with only the nodes in `order`.
Graph rearranged(Graph graph, const std::vector<NodeId>& order) {
  std::vector<NodeId> renamed(graph.nodes.size());
  std::vector<Node> kept;
  for (const NodeId id : order) {
    renamed[id] = static_cast<NodeId>(kept.size());
    kept.push_back(std::move(graph.nodes[id]));
    for (NodeId& input : kept.back().inputs) input = renamed[input];
  }
  graph.nodes = std::move(kept);
  for (NodeId* root : roots_of(graph)) *root = renamed[*root];
  return graph;
}

}  // namespace

Graph eliminate_dead_code(Graph graph) {
  std::erase_if(graph.updates, [](const Update& update) { return update.input == update.value; });
  std::vector<bool> live(graph.nodes.size());
  for (const NodeId* root : roots_of(graph)) live[*root] = true;
  for (std::size_t id = live.size(); id-- > 0;) {
    live[id] = live[id] || has_effect(graph.nodes[id]);
    if (!live[id]) continue;
    for (const NodeId input : graph.nodes[id].inputs) live[input] = true;
  }
  std::vector<NodeId> order = all_nodes(graph);
  std::erase_if(order, [&](NodeId id) { return !live[id]; });
  return rearranged(std::move(graph), order);
}

Graph hoist_checks(Graph graph) {
  std::vector<NodeId> order = all_nodes(graph);
  std::vector<NodeId> follows = order;
  NodeId last_effect = -1;
  for (const NodeId id : order) {
    const Node& node = graph[id];
    if (node.as<node::Assert>()) follows[id] = std::max(node.inputs[0], last_effect);
    // A host call's results stay next to it.
    if (has_effect(node) || node.as<node::HostResult>()) last_effect = follows[id];
  }
  std::ranges::stable_sort(order, {}, [&](NodeId id) { return follows[id]; });
  return rearranged(std::move(graph), order);
}

Graph check_inputs_first(Graph graph) {
  std::vector<bool> is_early(graph.nodes.size());
  for (std::size_t id = 0; id < is_early.size(); ++id) {
    const Node& node = graph.nodes[id];
    // Later nodes may have its symbols in their shapes.
    if (node.as<node::HostCall>() && !node.as<node::HostCall>()->defines.empty()) break;
    const bool is_light = node.inputs.empty()
                              ? !has_effect(node)
                              : node.as<node::Pointwise>() || node.as<node::Reindex>() ||
                                    node.as<node::Concat>() || node.as<node::Assert>();
    is_early[id] = is_light && std::ranges::all_of(node.inputs, [&](NodeId input) -> bool {
                     return is_early[input];
                   });
  }
  std::vector<bool> comes_first(graph.nodes.size());
  for (std::size_t id = comes_first.size(); id-- > 0;) {
    const Node& node = graph.nodes[id];
    if (!comes_first[id] && !node.as<node::Input>() && !(is_early[id] && has_effect(node)))
      continue;
    comes_first[id] = true;
    for (const NodeId input : node.inputs) comes_first[input] = true;
  }
  std::vector<NodeId> order = all_nodes(graph);
  std::ranges::stable_partition(order, [&](NodeId id) -> bool { return comes_first[id]; });
  return rearranged(std::move(graph), order);
}

}  // namespace braze::graph
