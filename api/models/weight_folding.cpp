#include "api/models/weight_folding.h"

#include <algorithm>

#include "api/models/runner.h"
#include "braze/settings.h"
#include "graph/ir/builder.h"
#include "graph/passes/frozen_nodes.h"

namespace braze::api {
namespace {

/// By node: whether its own value is no larger than the least that it can be computed from.
std::vector<bool> worth_storing(const Graph& graph) {
  std::vector<bool> is_constant = frozen_nodes(graph), is_stored(graph.nodes.size());
  std::vector<std::int64_t> least(graph.nodes.size());
  for (std::size_t id = 0; id < graph.nodes.size(); ++id) {
    const Node& node = graph.nodes[id];
    // Subgraphs may use symbols.
    is_constant[id] =
        is_constant[id] && attention_settings(node.kind) == nullptr &&
        control_flow_subgraphs(node.kind).empty() &&
        std::ranges::all_of(node.inputs, [&](NodeId k) -> bool { return is_constant[k]; });
    if (!is_constant[id]) continue;
    const std::int64_t bytes = numel(node.type.shape).constant_term() * byte_size(node.type.dtype);
    for (const NodeId input : node.inputs) least[id] += least[input];
    is_stored[id] = bytes > 0 && (is_view(node) ? bytes < least[id] : bytes <= least[id]);
    if (is_stored[id] || node.as<node::Input>()) least[id] = bytes;
  }
  return is_stored;
}

/// Adds what the `needed` nodes follow from, short of what the `given` ones do.
std::vector<bool> with_sources(const Graph& graph, std::vector<bool> needed,
                               const std::vector<bool>& given) {
  for (std::size_t id = needed.size(); id-- > 0;) {
    if (!needed[id] || given[id]) continue;
    for (const NodeId input : graph.nodes[id].inputs) needed[input] = true;
  }
  return needed;
}

/// Copies the `needed` nodes into `to`. Those that are `given` become weights.
std::vector<Value> copy_nodes(const ClosedGraph& from, const std::vector<bool>& needed,
                              const std::map<NodeId, Tensor>& given, bool freezes, Builder& builder,
                              ClosedGraph& to) {
  const Graph& graph = from.graph;
  for (const Origin& origin : graph.origins) builder.set_origin(origin);
  std::vector<Value> copies(graph.nodes.size());
  for (std::size_t k = 0; k < graph.inputs.size(); ++k) {
    const NodeId id = graph.inputs[k];
    if (!needed[id]) continue;
    builder.resume_origin(graph[id].origin);
    copies[id] = builder.input(graph[id].type, from.input_strides(k),
                               freezes && graph[id].as<node::Input>()->frozen);
    if (k >= from.arguments.size()) to.weights.push_back(from.weights[k - from.arguments.size()]);
  }
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    Node node = graph[id];
    if (!needed[id] || node.as<node::Input>()) continue;
    builder.resume_origin(node.origin);
    if (const auto value = given.find(id); value != given.end()) {
      copies[id] = builder.input(node.type, row_major_strides(node.type.shape), freezes);
      to.weights.emplace_back(value->second);
    } else {
      for (NodeId& input : node.inputs) input = copies[input].id;
      copies[id] = builder.add(std::move(node));
    }
  }
  return copies;
}

std::map<NodeId, Tensor> values_of(const ClosedGraph& closed, const std::vector<bool>& wanted,
                                   const Options& options) {
  ClosedGraph own;
  Builder builder;
  const std::vector<Value> copies =
      copy_nodes(closed, with_sources(closed.graph, wanted, std::vector<bool>(wanted.size())), {},
                 false, builder, own);
  std::vector<NodeId> ids;
  for (NodeId id = 0; id < std::ssize(wanted); ++id) {
    if (!wanted[id]) continue;
    builder.output(copies[id], row_major_strides(copies[id].shape()));
    ids.push_back(id);
  }
  own.graph = std::move(builder).finish();
  std::map<NodeId, Tensor> values;
  for (Tensor& value :
       call_natively(Runner(std::move(own), options, {kDLCPU, 0}, thread_count()), {}))
    values.emplace(ids[values.size()], std::move(value));
  return values;
}

}  // namespace

ClosedGraph fold_weights(const ClosedGraph& closed, Options options) {
  const Graph& graph = closed.graph;
  std::vector<bool> needed(graph.nodes.size()), stored = worth_storing(graph);
  for (const NodeId id : results_of(graph)) needed[id] = true;
  for (const Update& update : graph.updates) needed[update.input] = true;
  for (std::size_t k = 0; k < closed.arguments.size(); ++k) needed[graph.inputs[k]] = true;
  for (std::size_t id = 0; id < needed.size(); ++id)
    needed[id] = needed[id] || has_effect(graph.nodes[id]);
  needed = with_sources(graph, std::move(needed), stored);
  for (std::size_t id = 0; id < needed.size(); ++id) stored[id] = stored[id] && needed[id];

  options.target = {};
  options.isa = host_isa();
  options.autotune = false;
  ClosedGraph folded{{}, closed.arguments, {}, closed.guards};
  Builder builder;
  for (std::size_t k = 0; k < graph.hints.size(); ++k)
    builder.symbol(graph.hints[k], graph.lower_bounds[k]);
  const std::vector<Value> copies =
      copy_nodes(closed, needed, values_of(closed, stored, options), true, builder, folded);
  for (const Output& output : graph.outputs) builder.output(copies[output.value], output.strides);
  for (const Update& update : graph.updates)
    builder.update(copies[update.input], copies[update.value]);
  folded.graph = std::move(builder).finish();
  return folded;
}

}  // namespace braze::api
