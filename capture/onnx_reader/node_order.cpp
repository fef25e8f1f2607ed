#include "capture/onnx_reader/node_order.h"

#include <set>
#include <unordered_map>

#include "support/error.h"

namespace braze::capture {
namespace {

/// Those of its subgraphs too, which may read the graph around them.
void add_names_read(const OnnxNode& node, std::set<std::string_view>& names) {
  names.insert(node.inputs.begin(), node.inputs.end());
  for (const auto& [key, attribute] : node.attributes) {
    const auto* graph = std::get_if<std::shared_ptr<const OnnxGraph>>(&attribute.value);
    if (graph == nullptr) continue;
    std::set<std::string_view> inner;
    for (const OnnxNode& each : (*graph)->nodes) add_names_read(each, inner);
    for (const OnnxPort& output : (*graph)->outputs) inner.insert(output.name);
    for (const OnnxPort& input : (*graph)->inputs) inner.erase(input.name);
    for (const auto& [name, tensor] : (*graph)->initializers) inner.erase(name);
    for (const OnnxNode& each : (*graph)->nodes) {
      for (const std::string& name : each.outputs) inner.erase(name);
    }
    names.merge(inner);
  }
}

}  // namespace

void sort_nodes(OnnxGraph& graph) {
  std::unordered_map<std::string_view, std::size_t> producers;
  for (std::size_t k = 0; k < graph.nodes.size(); ++k) {
    for (const std::string& name : graph.nodes[k].outputs)
      demand(name.empty() || producers.emplace(name, k).second, "two nodes give {:?}", name);
  }
  std::vector<std::vector<std::size_t>> readers(graph.nodes.size());
  std::vector<int> awaited(graph.nodes.size());
  std::vector<bool> is_needed(graph.nodes.size());
  std::vector<std::size_t> needed;
  const auto need = [&](std::string_view name) -> std::optional<std::size_t> {
    const auto found = producers.find(name);
    if (found == producers.end()) return std::nullopt;
    if (!is_needed[found->second]) needed.push_back(found->second);
    is_needed[found->second] = true;
    return found->second;
  };
  for (const OnnxPort& output : graph.outputs) need(output.name);
  std::set<std::size_t> ready;
  for (std::size_t visited = 0; visited < needed.size();) {
    const std::size_t k = needed[visited++];
    std::set<std::string_view> names;
    add_names_read(graph.nodes[k], names);
    for (const std::string_view name : names) {
      if (const auto source = need(name)) {
        readers[*source].push_back(k);
        ++awaited[k];
      }
    }
    if (awaited[k] == 0) ready.insert(k);
  }
  std::vector<OnnxNode> sorted;
  while (!ready.empty()) {
    const std::size_t k = ready.extract(ready.begin()).value();
    sorted.push_back(std::move(graph.nodes[k]));
    for (const std::size_t reader : readers[k]) {
      if (--awaited[reader] == 0) ready.insert(reader);
    }
  }
  demand(sorted.size() == needed.size(), "its nodes form a cycle");
  graph.nodes = std::move(sorted);
}

}  // namespace braze::capture
