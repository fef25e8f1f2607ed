#include "lowering/from_graph/lower.h"

namespace braze::lowering {

std::vector<Graph> subgraphs_to_compile(const ProgramStep& step, const Program& program) {
  const auto* call = std::get_if<Call>(&step.action);
  if (call == nullptr) return {};
  std::vector<Graph> graphs;
  for (const Subgraph& subgraph : control_flow_subgraphs(call->callee)) {
    const bool is_condition = graphs.empty() && std::holds_alternative<node::While>(call->callee);
    Graph& graph = graphs.emplace_back(with_symbols(subgraph, program.hints, program.lower_bounds));
    const auto operands = std::span(call->arguments).last(graph.inputs.size());
    for (const NodeId id : graph.inputs) {
      auto& input = std::get<node::Input>(graph.nodes[id].kind);
      input = {input.index, operands[input.index].strides};
    }
    for (std::size_t k = 0; k < graph.outputs.size() && !is_condition; ++k)
      graph.outputs[k].strides = call->results[k].strides;
  }
  return graphs;
}

}  // namespace braze::lowering
