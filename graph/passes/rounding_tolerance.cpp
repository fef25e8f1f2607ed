#include <algorithm>
#include <array>

#include "graph/passes/frozen_nodes.h"
#include "graph/passes/passes.h"

namespace braze::graph {
namespace {

/// What a value may still be relied on for. Each level includes the ones before it.
enum Exactness : std::uint8_t {
  kNone,    ///< It has been through weights after a bias, or through a transcendental function.
  kCounts,  ///< A bias has been added, but it may be a whole number.
  kZeros,   ///< It may be exactly 0.
};
constexpr int kLevels = kZeros + 1;

class Analysis {
 public:
  explicit Analysis(const Graph& graph)
      : graph_(graph), frozen_(frozen_nodes(graph)), amplified_(graph.nodes.size()) {
    const std::vector<NodeId> returned = results_of(graph);
    for (const NodeId id : returned) amplified_[id] = {false, true, true};
    find_activations(returned);
    for (NodeId id = static_cast<NodeId>(graph.nodes.size()) - 1; id >= 0; --id) {
      for (int k = 0; k < std::ssize(graph[id].inputs); ++k) {
        for (const Exactness level : {kCounts, kZeros}) {
          amplified_[graph[id].inputs[k]][level] |=
              amplifies(id, k, level) || amplified_[id][after(graph[id], k, level)];
        }
      }
    }
  }

  [[nodiscard]] bool is_amplified(NodeId id) const { return amplified_[id][kZeros]; }

 private:
  /// The comparison in a clamp, a leaky ReLU or an ELU picks between branches that meet where it
  /// flips.
  void find_activations(const std::vector<NodeId>& returned) {
    only_picks_.assign(graph_.nodes.size(), true);
    for (const NodeId id : returned) only_picks_[id] = false;
    for (const Node& user : graph_.nodes) {
      const bool picks = is_op(user, Op::Where) && is_continuous(user);
      for (std::size_t k = picks ? 1 : 0; k < user.inputs.size(); ++k)
        only_picks_[user.inputs[k]] = false;
    }
  }

  /// Whether it picks among the compared values, or between x and a function of it by x's sign.
  [[nodiscard]] bool is_continuous(const Node& where) const {
    const std::vector<NodeId>& compared = graph_[where.inputs[0]].inputs;
    const auto branches = std::span(where.inputs).subspan(1);
    if (std::ranges::is_permutation(compared, branches)) return true;
    const auto literal = [&](NodeId id) { return graph_[id].as<node::Literal>(); };
    const auto is_zero = [&](NodeId id) { return constant_of(graph_[id]) == 0.0; };
    return std::ranges::none_of(branches, literal) && std::ranges::any_of(compared, is_zero) &&
           std::ranges::find_first_of(compared, branches) != compared.end();
  }

  [[nodiscard]] bool amplifies(NodeId id, int operand, Exactness level) const {
    const Node& node = graph_[id];
    if (node.as<node::ArgSort>() || (has_effect(node) && !node.as<node::Assert>())) return true;
    const auto* pointwise = node.as<node::Pointwise>();
    if (pointwise == nullptr) return false;
    switch (pointwise->op) {
      case Op::Lt:
      case Op::Le:
        return !only_picks_[id];
      case Op::Eq:
      case Op::Ne:
        return node.inputs[0] != node.inputs[1];  // With itself, it is a test for NaN.
      case Op::Div:
      case Op::CopySign:
        return operand == 1;
      case Op::Sqrt:
      case Op::Pow:
      case Op::Log:
      case Op::Log2:
      case Op::Log10:
        return level == kZeros;
      case Op::Cast:
        return !is_float(node.type.dtype);
      case Op::FloorDivide:
      case Op::Remainder:
      case Op::Fmod:
      case Op::Floor:
      case Op::Ceil:
      case Op::Trunc:
      case Op::Round:
      case Op::Atan2:
      case Op::Lgamma:
      case Op::Bitcast:
        return true;
      default:
        return false;
    }
  }

  [[nodiscard]] Exactness after(const Node& node, int operand, Exactness level) const {
    if (!is_float(node.type.dtype)) return kNone;
    if (is_any_gemm(node.kind) || attention_settings(node.kind))
      return level == kZeros ? kZeros : kNone;
    const auto* pointwise = node.as<node::Pointwise>();
    if (pointwise == nullptr) return level;
    switch (pointwise->op) {
      case Op::Add:
      case Op::Sub:
        return is_bias(node.inputs[1 - operand]) ? kCounts : level;
      case Op::Fma:
        return operand < 2 && is_bias(node.inputs[2]) ? kCounts : level;
      case Op::Sqrt:
      case Op::Exp:
      case Op::ExpBelow:
      case Op::Sigmoid:
      case Op::NormalCdf:
        return kNone;
      default:
        return level;
    }
  }

  [[nodiscard]] bool is_bias(NodeId id) const {
    while (!frozen_[id] && is_view(graph_[id])) id = graph_[id].inputs[0];
    return frozen_[id] && !graph_[id].as<node::Literal>();
  }

  const Graph& graph_;
  std::vector<bool> frozen_;
  std::vector<bool> only_picks_;
  /// By node and level: whether an error in it would be amplified.
  std::vector<std::array<bool, kLevels>> amplified_;
};

}  // namespace

Graph allow_spread_error(Graph graph) {
  const Analysis analysis(graph);
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    if (auto* conv = std::get_if<node::Conv>(&graph.nodes[id].kind))
      conv->may_spread_error = !analysis.is_amplified(id);
  }
  return graph;
}

}  // namespace braze::graph
