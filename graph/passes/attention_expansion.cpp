#include <array>
#include <limits>

#include "graph/ir/block_mask.h"
#include "graph/passes/passes.h"
#include "graph/passes/rewriting.h"

namespace braze::graph {
namespace {

/// Repeats each key or value head for the query heads that share it.
Value per_query_head(Value x, const Expr& heads) {
  Shape shape = x.shape();
  const Expr sharing = floor_div(heads, std::exchange(shape[1], heads));
  std::vector<Expr> at = axes_of(shape);
  at[1] = floor_div(at[1], sharing);
  return x.builder->reindex(x, shape, {at});
}

std::optional<Value> expanded(const Site& site) {
  const node::Attention& attention = *site.node.as<node::Attention>();
  Builder& builder = site.builder;
  const auto apply = [&](Op op, std::vector<Value> operands) {
    return builder.pointwise(op, std::move(operands));
  };
  const DType dtype = site.node.type.dtype;
  const Value hidden = builder.literal(-std::numeric_limits<double>::infinity(), dtype);
  const Value zero = builder.literal(0.0, dtype);
  const Expr heads = site.input(0).size(1);
  const Value keys = builder.permute(per_query_head(site.input(1), heads), std::array{0, 1, 3, 2});
  Value scores = apply(
      Op::Mul, {builder.matmul(site.input(0), keys), builder.literal(attention.scale, dtype)});

  std::size_t next = 3;
  const auto call = [&](const Graph& subgraph, std::vector<Value> operands) {
    while (operands.size() < subgraph.inputs.size()) operands.push_back(site.input(next++));
    return builder.splice(subgraph, operands)[0];
  };
  if (attention.score_mod) scores = call(*attention.score_mod, {scores});
  if (attention.mask) scores = apply(Op::Where, {call(*attention.mask, {}), scores, hidden});

  const Value peak = builder.reduce(Op::Maximum, scores, {3}, true);
  Value weights = apply(Op::ExpBelow, {apply(Op::Sub, {scores, peak})});
  weights = apply(Op::Div, {weights, builder.reduce(Op::Add, weights, {3}, true)});
  if (!attention.plain_softmax)
    weights = apply(Op::Where, {apply(Op::Eq, {peak, hidden}), zero, weights});
  return builder.matmul(weights, per_query_head(site.input(2), heads));
}

}  // namespace

Graph expand_attention(Graph graph, bool is_cpu) {
  const auto has_no_kernel = [&](const Node& node) {
    if (as_standard_attention(node.kind)) return node.type.dtype == DType::F64 && !is_cpu;
    return attention_settings(node.kind) != nullptr &&
           !(node.type.dtype == DType::F32 && has_generated_score_mod(node.kind));
  };
  for (const Node& node : graph.nodes) {
    const bool is_statistics = node.as<node::SideResult>() != nullptr;
    if (has_no_kernel(is_statistics ? graph[node.inputs[0]] : node) &&
        (is_statistics || !node.as<node::Attention>() || node.as<node::Attention>()->dropout > 0))
      fail(ErrorKind::Unsupported,
           "attention with these subgraphs or this dtype cannot be trained");
  }
  return rewrite(std::move(graph), pattern::node_if(has_no_kernel), expanded);
}

}  // namespace braze::graph
