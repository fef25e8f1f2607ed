#include <climits>

#include "lowering/from_graph/inliner.h"
#include "lowering/from_graph/lower.h"

namespace braze::lowering {
namespace {

constexpr std::int64_t kLongLoop = 8;

}  // namespace

std::vector<Graph> subgraphs_to_compile(const ProgramStep& step, const Program& program,
                                        const Tuning& tuning) {
  const auto* call = std::get_if<Call>(&step.action);
  if (call == nullptr) return {};
  // What a long loop only reads counts as frozen, so weights are packed once before it.
  const auto* loop = std::get_if<node::For>(&call->callee);
  const bool is_long =
      loop != nullptr && tuning.gpu_threads == 0 &&
      call->arguments[loop->carried].type.shape[0].evaluate(program.hints) >= kLongLoop;
  const int first_frozen = is_long ? loop->carried + loop->scanned : INT_MAX;
  std::vector<Graph> graphs;
  for (const Subgraph& subgraph : control_flow_subgraphs(call->callee)) {
    const bool is_condition = graphs.empty() && std::holds_alternative<node::While>(call->callee);
    Graph& graph = graphs.emplace_back(with_symbols(subgraph, program.hints, program.lower_bounds));
    const auto operands = std::span(call->arguments).last(graph.inputs.size());
    // A slice lacks the first axis.
    const auto strides_in = [&](const TensorRef& whole, NodeId id) {
      return Strides(whole.strides.end() - std::ssize(graph[id].type.shape), whole.strides.end());
    };
    for (const NodeId id : graph.inputs) {
      auto& input = std::get<node::Input>(graph.nodes[id].kind);
      input = {input.index, strides_in(operands[input.index], id), input.index >= first_frozen};
    }
    for (std::size_t k = 0; k < graph.outputs.size() && !is_condition; ++k)
      graph.outputs[k].strides = strides_in(call->results[k], graph.outputs[k].value);
  }
  return graphs;
}

Kernel score_mod_kernel(const Call& call) {
  const Graph& graph = *std::get<node::Attention>(call.callee).score_mod;
  const TensorType& type = graph[graph.inputs[0]].type;
  const TensorRef scores{call.results[0].buffer, 0, type, row_major_strides(type.shape)};
  Locations locations(graph.nodes.size());
  for (std::size_t k = 0; k < graph.inputs.size(); ++k)
    locations[graph.inputs[k]] = k == 0 ? scores : call.arguments[2 + k];
  // A variable of extent 1 would be the constant 0. The caller bounds these loops anyway.
  Position at;
  for (const Expr& extent : type.shape)
    at.push_back(Expr::variable(AtomKind::Loop, static_cast<int>(at.size()), max(extent, 2)));
  Inliner inliner(graph, locations);
  inliner.access(
      {.kind = Instr::Kind::Store, .operands = {inliner.element(graph.outputs[0].value, at)}},
      scores, at);
  return {{{at[0]}, {at[1]}, {at[3]}, {at[2]}},
          {{{}, without_dead_code(inliner.builder().body())}}};
}

}  // namespace braze::lowering
