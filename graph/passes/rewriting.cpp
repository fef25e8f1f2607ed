#include "graph/passes/rewriting.h"

#include "graph/passes/passes.h"

namespace braze::graph {

Graph rewrite(Graph graph, const pattern::Pattern& root,
              const std::function<std::optional<Value>(const Site&)>& replace) {
  pattern::Matcher matcher(graph);
  pattern::Matcher roots(graph);
  const auto is_root = [&](NodeId id) {
    roots.unbind();
    return roots.match(id, root);
  };
  if (std::ranges::none_of(axis_range(0, static_cast<int>(graph.nodes.size())), is_root))
    return graph;
  Builder builder;
  for (std::size_t k = 0; k < graph.hints.size(); ++k)
    builder.symbol(graph.hints[k], graph.lower_bounds[k]);
  for (const Origin& origin : graph.origins) builder.set_origin(origin);
  std::vector<Value> copies;
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    Node node = graph[id];
    for (NodeId& input : node.inputs) input = copies[input].id;
    builder.resume_origin(node.origin);
    const auto replacement =
        is_root(id) ? replace({matcher, id, graph[id], builder, copies}) : std::nullopt;
    copies.push_back(replacement ? *replacement : builder.add(std::move(node)));
  }
  for (const Output& output : graph.outputs) builder.output(copies[output.value], output.strides);
  for (const Update& update : graph.updates)
    builder.update(copies[update.input], copies[update.value]);
  return eliminate_dead_code(std::move(builder).finish());
}

}  // namespace braze::graph
