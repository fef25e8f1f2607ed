#include "graph/ir/graph.h"

#include <algorithm>

#include "graph/ir/standard_attention.h"
#include "graph/ir/storage.h"

namespace braze::graph {

bool is_op(const Node& node, Op op) {
  return node.as<node::Pointwise>() && node.as<node::Pointwise>()->op == op;
}

std::optional<double> constant_of(const Node& node) {
  const auto* literal = node.as<node::Literal>();
  return literal != nullptr ? std::optional(to_double(literal->value)) : std::nullopt;
}

bool is_any_gemm(const NodeKind& kind) {
  return is_gemm(kind) || std::holds_alternative<node::GroupedMatmul>(kind) ||
         std::holds_alternative<node::QuantizedMatmul>(kind);
}

bool is_gemm(const NodeKind& kind) {
  return std::holds_alternative<node::Matmul>(kind) || std::holds_alternative<node::Conv>(kind);
}

WeightFormat weight_format(const NodeKind& kind) {
  const auto* conv = std::get_if<node::Conv>(&kind);
  return conv != nullptr ? conv->weights : std::get<node::Matmul>(kind).weights;
}

NodeKind with_weight_format(NodeKind kind, WeightFormat format) {
  auto* conv = std::get_if<node::Conv>(&kind);
  (conv != nullptr ? conv->weights : std::get<node::Matmul>(kind).weights) = format;
  return kind;
}

const node::AttentionSettings* attention_settings(const NodeKind& kind) {
  if (const auto* forward = std::get_if<node::Attention>(&kind)) return forward;
  return std::get_if<node::AttentionGradient>(&kind);
}

std::vector<Subgraph> control_flow_subgraphs(const NodeKind& kind) {
  if (const auto* cond = std::get_if<node::Cond>(&kind)) return {cond->if_true, cond->if_false};
  if (const auto* loop = std::get_if<node::While>(&kind)) return {loop->condition, loop->body};
  if (const auto* loop = std::get_if<node::For>(&kind)) return {loop->body};
  return {};
}

Graph with_symbols(const Subgraph& subgraph, std::vector<std::int64_t> hints,
                   LowerBounds lower_bounds) {
  Graph graph = *subgraph;
  graph.hints = std::move(hints);
  graph.lower_bounds = std::move(lower_bounds);
  return graph;
}

bool is_view(const Node& node) {
  const auto* reindex = node.as<node::Reindex>();
  return reindex != nullptr && node.inputs.size() == 1 && reindex->map.conditions.empty();
}

bool has_effect(const Node& node) {
  return node.as<node::Assert>() || node.as<node::HostCall>() || node.as<node::Cond>() ||
         node.as<node::While>() || node.as<node::For>();
}

std::vector<NodeId> results_of(const Graph& graph) {
  std::vector<NodeId> results;
  for (const Output& output : graph.outputs) results.push_back(output.value);
  for (const Update& update : graph.updates) results.push_back(update.value);
  return results;
}

std::vector<TensorType> result_types(const Graph& graph, const Node& node) {
  if (!attention_settings(node.kind)) {
    std::vector<TensorType> types{node.type};
    const std::vector<Subgraph> subgraphs = control_flow_subgraphs(node.kind);
    if (subgraphs.empty()) return types;
    const auto* loop = node.as<node::For>();
    for (const Output& output : subgraphs.back()->outputs) {
      Shape& shape = types.emplace_back((*subgraphs.back())[output.value].type).shape;
      if (loop != nullptr && std::ssize(types) > loop->carried + 1)
        shape.insert(shape.begin(), graph[node.inputs[loop->carried]].type.shape[0]);
    }
    return types;
  }
  const auto for_each_head = [&](const Expr& length, const Expr& width) {
    return TensorType{compute_dtype(node.type.dtype),
                      {node.type.shape[0], node.type.shape[1], length, width}};
  };
  if (node.as<node::Attention>()) return {node.type, for_each_head(node.type.shape[2], 2)};
  const Shape& keys = graph[node.inputs[1]].type.shape;
  const Shape& values = graph[node.inputs[2]].type.shape;
  return {node.type, for_each_head(keys[2], keys[3]), for_each_head(values[2], values[3])};
}

bool separates(std::span<const Expr> indices, const Expr& variable) {
  return std::ranges::any_of(indices, [&](const Expr& index) {
    const auto stride = index.stride_along(variable);
    if (!stride || !(provably_lt(0, *stride) || provably_lt(*stride, 0))) return false;
    bool alone = true;
    index.for_each_variable([&](const Atom& atom) {
      alone &= atom.kind == AtomKind::Symbol || Expr::from_atom(atom) == variable;
    });
    return alone;
  });
}

Expr at_position(const Expr& expr, std::span<const Expr> position) {
  return expr.substitute([&](const Atom& atom) {
    return atom.kind == AtomKind::Axis ? std::optional(position[atom.id]) : std::nullopt;
  });
}

std::vector<Expr> at_position(std::span<const Expr> exprs, std::span<const Expr> position) {
  std::vector<Expr> result;
  for (const Expr& expr : exprs) result.push_back(at_position(expr, position));
  return result;
}

Expr span_of(const Shape& shape, const Strides& strides) {
  Expr span = 1;
  for (std::size_t k = 0; k < shape.size(); ++k) {
    if (shape[k] == 0) return 0;
    span += (shape[k] - 1) * strides[k];
  }
  return span;
}

}  // namespace braze::graph
