#include "graph/passes/rewriting.h"

namespace braze::graph {

Graph rewritten(const Graph& graph, const Rewrite& rewrite) {
  Builder builder;
  for (std::size_t k = 0; k < graph.hints.size(); ++k)
    builder.symbol(graph.hints[k], graph.lower_bounds[k]);
  for (const Origin& origin : graph.origins) builder.set_origin(origin);
  std::vector<Value> copies;
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    Node node = graph[id];
    for (NodeId& input : node.inputs) input = copies[input].id;
    builder.resume_origin(node.origin);
    const std::optional<Value> replacement = rewrite(id, copies);
    copies.push_back(replacement ? *replacement : builder.add(std::move(node)));
  }
  for (const Output& output : graph.outputs) builder.output(copies[output.value], output.strides);
  for (const Update& update : graph.updates)
    builder.update(copies[update.input], copies[update.value]);
  return std::move(builder).finish();
}

}  // namespace braze::graph
