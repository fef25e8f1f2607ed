#include <map>

#include "graph/passes/frozen_nodes.h"
#include "graph/passes/narrowing.h"
#include "graph/passes/passes.h"
#include "graph/passes/rewriting.h"
#include "graph/passes/rounding.h"

namespace braze::graph {
namespace {

/// Up to here the time goes to reading the weights, so rounding the rows would gain nothing.
constexpr int kFewRows = 4;
/// A smaller table, such as one of positions, takes little memory as it is.
constexpr int kFewestTokens = 4096;
/// Hidden layers seldom have this many outputs.
constexpr int kVocabulary = 16384;

/// Pads the last axis with zeros.
Value in_whole_groups(Value x) {
  Shape shape = x.shape();
  shape.back() = floor_div(shape.back() + (kSmallestGroup - 1), kSmallestGroup) * kSmallestGroup;
  const std::vector<Expr> at = axes_of(shape);
  return x.builder->reindex(x, shape, {at, {x.size(-1) - 1 - at.back()}});
}

/// A weight and the nodes that it follows from, which may come after the layer that needs them.
Value copy_early(const Graph& graph, NodeId id, std::span<const Value> copies) {
  if (id < std::ssize(copies)) return copies[id];
  Builder& builder = *copies[0].builder;
  Node node = graph[id];
  // Inputs have to keep their order.
  for (int k = 0; node.as<node::Input>() && graph.inputs[k] != id; ++k)
    builder.add(graph[graph.inputs[k]]);
  for (NodeId& input : node.inputs) input = copy_early(graph, input, copies).id;
  return builder.add(std::move(node));
}

/// The weight is `packed` * `sizes` + `constants`, with the last two along its depth.
struct Levelled {
  PackedWeights packed;
  Value sizes;
  std::optional<Value> constants;
};

class Quantizer {
 public:
  Quantizer(const Graph& graph, const Quantization& settings)
      : graph_(graph), settings_(settings), frozen_(frozen_nodes(graph)) {
    for (const Node& node : graph.nodes) {
      if (is_layer(node)) weights_by_left_[node.inputs[0]].push_back(node.inputs[1]);
    }
  }

  Graph run() {
    const auto root = [&](const Node& node) { return is_layer(node) || is_embedding(node); };
    return rewrite(graph_, pattern::node_if(root), [&](const Site& site) {
      return is_layer(site.node) ? layer(site) : embedding(site);
    });
  }

 private:
  /// The source of a broadcast along batch axes is frozen, even where their sizes are symbolic.
  [[nodiscard]] bool is_weight(NodeId id) const {
    while (!frozen_[id] && is_view(graph_[id])) id = graph_[id].inputs[0];
    return frozen_[id];
  }

  [[nodiscard]] bool is_layer(const Node& node) const {
    return (node.as<node::Matmul>() || node.as<node::GroupedMatmul>()) &&
           node.type.dtype == DType::F32 && !frozen_[node.inputs[0]] && is_weight(node.inputs[1]) &&
           (node.origin < 0 || !graph_.origins[node.origin].keeps_precision);
  }

  [[nodiscard]] bool is_embedding(const Node& node) const {
    if (!settings_.in_groups || !node.as<node::Reindex>() || node.inputs.size() != 2 ||
        node.origin < 0 || !frozen_[node.inputs[0]] || frozen_[node.inputs[1]])
      return false;
    const Origin& origin = graph_.origins[node.origin];
    const auto& [dtype, table] = graph_[node.inputs[0]].type;
    const IndexMap& map = node.as<node::Reindex>()->map;
    return (origin.op == "aten.embedding.default" || origin.op == "Gather") &&
           !origin.keeps_precision && compute_dtype(dtype) == DType::F32 && table.size() == 2 &&
           provably_le(kFewestTokens, table[0]) && map.conditions.empty() &&
           !map.indices[1].uses(AtomKind::Value);
  }

  /// With the depth last. A cast comes after the views, so that a tied layer and its embedding get
  /// the same nodes, and so share their packed weights.
  [[nodiscard]] std::optional<Value> unrounded(const Site& site, NodeId weight) const {
    const Value found = compacted(copy_early(graph_, weight, site.copies), 2);
    if (!numel(found.shape()).is_constant() || is_empty(found.shape()) || as_quantized(found))
      return std::nullopt;
    return site.builder.cast(transposed(before_cast(found, is_half).value_or(found)), DType::F32);
  }

  /// A vocabulary often has features that are the same for all tokens, and meet huge activations.
  /// They are kept apart, as their rounding errors would drown the differences between tokens.
  [[nodiscard]] Levelled levelled(Value weight) const {
    const bool is_vocabulary = weight.rank() == 2 && provably_le(kVocabulary, weight.size(0));
    const auto constants = is_vocabulary ? std::optional(constant_columns(weight)) : std::nullopt;
    if (constants) weight = weight.builder->pointwise(Op::Sub, {weight, *constants});
    const Value sizes = column_sizes(weight);
    weight = weight.builder->pointwise(Op::Div, {weight, sizes});
    const Shape shape = weight.shape();
    const Expr matrices = numel(std::span(shape).first(shape.size() - 2));
    weight = weight.builder->reshape(weight, {matrices, weight.size(-2), weight.size(-1)});
    return {rounded_in_groups(in_whole_groups(weight), settings_.bits), sizes, constants};
  }

  [[nodiscard]] std::optional<Value> layer(const Site& site) const {
    const std::optional<Value> weight = unrounded(site, site.node.inputs[1]);
    if (!weight) return std::nullopt;
    if (site.node.as<node::GroupedMatmul>()) {
      if (weight->size(0) != site.input(1).size(0)) return std::nullopt;
      return in_groups(site.input(0), *weight, site.input(2));
    }
    const bool is_matrix = numel(weight->shape()) == weight->size(-2) * weight->size(-1);
    return settings_.in_groups && is_matrix ? in_groups(site.input(0), *weight)
                                            : by_channel(site, *weight);
  }

  [[nodiscard]] Value in_groups(Value left, Value weight, std::optional<Value> ends = {}) const {
    Builder& builder = *left.builder;
    const auto [packed, sizes, constants] = levelled(weight);
    const Value sums =
        packed.matmul(in_whole_groups(left), weight.size(-2), in_whole_groups(sizes), ends);
    if (!constants) return sums;
    const Value terms = builder.pointwise(Op::Mul, {left, *constants});
    return builder.pointwise(Op::Add, {sums, builder.reduce(Op::Add, terms, {1}, true)});
  }

  [[nodiscard]] Value by_channel(const Site& site, Value weight) const {
    Builder& builder = site.builder;
    // Layers with one input share its factors, and so its rounding.
    std::optional<Value> sizes;
    for (const NodeId sibling : weights_by_left_.at(site.node.inputs[0])) {
      if (const auto other = unrounded(site, sibling)) {
        const Value own = column_sizes(*other);
        sizes = sizes ? builder.pointwise(Op::Maximum, {*sizes, own}) : own;
      }
    }
    Value left = builder.pointwise(Op::Mul, {site.input(0), sizes.value()});
    weight = builder.pointwise(Op::Div, {weight, sizes.value()});
    const Shape shape = left.shape();
    const Expr rows = numel(std::span(shape).first(shape.size() - 1));
    const bool rounds_left = settings_.activations && !provably_le(rows, kFewRows);
    if (rounds_left) left = rounded_asymmetrically(left);
    return builder.matmul(left, transposed(rounded_symmetrically(weight, rounds_left)));
  }

  [[nodiscard]] std::optional<Value> embedding(const Site& site) const {
    Builder& builder = site.builder;
    const Value table = builder.cast(site.input(0), DType::F32);
    if (as_quantized(table)) return std::nullopt;
    const auto [packed, sizes, constants] = levelled(table);
    const Shape& shape = site.node.type.shape;
    const std::vector<Expr>& at = site.node.as<node::Reindex>()->map.indices;
    const auto by_feature = [&](Value x) { return builder.reindex(x, shape, {{at[1]}}); };
    Value rows = packed.unpack(shape, std::array{Expr(0), at[0], at[1]}, {site.input(1)});
    rows = builder.pointwise(Op::Mul, {rows, by_feature(sizes)});
    if (constants) rows = builder.pointwise(Op::Add, {rows, by_feature(*constants)});
    return builder.cast(rows, site.node.type.dtype);
  }

  const Graph& graph_;
  Quantization settings_;
  std::vector<bool> frozen_;
  std::map<NodeId, std::vector<NodeId>> weights_by_left_;
};

}  // namespace

Graph quantize_layers(Graph graph, const Quantization& quantization) {
  if (quantization.bits == 0) return graph;
  return Quantizer(graph, quantization).run();
}

}  // namespace braze::graph
