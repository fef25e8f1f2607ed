#include "graph/passes.h"

namespace braze {

Graph eliminate_dead_code(Graph graph) {
  std::erase_if(graph.updates, [](const Update& update) { return update.input == update.value; });
  std::vector<NodeId*> roots;
  for (NodeId& input : graph.inputs) roots.push_back(&input);
  for (Output& output : graph.outputs) roots.push_back(&output.value);
  for (Update& update : graph.updates) roots.insert(roots.end(), {&update.input, &update.value});

  std::vector<bool> live(graph.nodes.size());
  for (const NodeId* root : roots) live[*root] = true;
  for (std::size_t id = live.size(); id-- > 0;) {
    live[id] = live[id] || has_effect(graph.nodes[id]);
    if (!live[id]) continue;
    for (const NodeId input : graph.nodes[id].inputs) live[input] = true;
  }

  std::vector<NodeId> renamed(live.size());
  std::vector<Node> kept;
  for (std::size_t id = 0; id < live.size(); ++id) {
    if (!live[id]) continue;
    renamed[id] = static_cast<NodeId>(kept.size());
    kept.push_back(std::move(graph.nodes[id]));
    for (NodeId& input : kept.back().inputs) input = renamed[input];
  }
  graph.nodes = std::move(kept);
  for (NodeId* root : roots) *root = renamed[*root];
  return graph;
}

}  // namespace braze
