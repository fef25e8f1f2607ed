#include <numeric>

#include "graph/passes/narrowing.h"
#include "graph/passes/passes.h"
#include "graph/passes/rewriting.h"

namespace braze::graph {

Graph share_heads(Graph graph) {
  const auto attention =
      pattern::node_if([](const Node& node) { return attention_settings(node.kind) != nullptr; });
  return rewrite(std::move(graph), attention, [](const Site& site) -> std::optional<Value> {
    const Value keys = site.input(1), values = site.input(2);
    const std::int64_t repeats = std::gcd(repeats_along(keys, 1), repeats_along(values, 1));
    if (repeats == 1) return std::nullopt;
    std::vector<Value> inputs;
    for (std::size_t k = 0; k < site.node.inputs.size(); ++k) inputs.push_back(site.input(k));
    for (const int k : {1, 2})
      inputs[k] =
          site.builder.slice(inputs[k], 1, 0, floor_div(inputs[k].size(1), repeats), repeats);
    return site.builder.add(site.node.kind, inputs, site.node.type);
  });
}

}  // namespace braze::graph
