#include <limits>
#include <map>

#include "graph/passes/frozen_nodes.h"
#include "graph/passes/narrowing.h"
#include "graph/passes/passes.h"
#include "graph/passes/rewriting.h"

namespace braze::graph {
namespace {

/// Up to here the time goes to reading the weights, so rounding the rows would gain nothing.
constexpr int kFewRows = 4;
/// A column of zeros must not be divided by 0.
constexpr double kLeastSize = 1e-6;
/// Columns of at least this share of the average stay as they are, as they would gain under a bit.
constexpr double kUsualShare = 0.5;

class RowRounder {
 public:
  explicit RowRounder(Value rows) : builder_(*rows.builder), rows_(rows) {}

  /// With `by_pairs`, the sum of each two neighbours fits in 8 bits too. Processors without VNNI
  /// can then multiply the bytes themselves, and nothing saturates.
  [[nodiscard]] Value symmetric(const WeightTraits& format, bool by_pairs) const {
    const auto largest = [&](Value x) { return extreme(Op::Maximum, apply(Op::Abs, {x})); };
    Value range = largest(rows_);
    if (const Expr pairs = floor_div(rows_.size(-1), 2); by_pairs && pairs != 0) {
      const auto half = [&](int first) {
        return builder_.slice(rows_, rows_.rank() - 1, first, pairs, 2);
      };
      range = apply(Op::Maximum, {range, largest(apply(Op::Add, {half(0), half(1)}))});
    }
    const Value scale = step(range, (1 << (format.bits - 1)) - 1);
    const Value stored =
        builder_.cast(apply(Op::Round, {apply(Op::Div, {rows_, scale})}), format.dtype);
    return apply(Op::Mul, {builder_.cast(stored, DType::F32), scale});
  }

  /// For each column, how far its largest element stays below that of a usual column.
  [[nodiscard]] Value column_sizes() const {
    const Value sizes = apply(Op::Abs, {rows_});
    const Value relative = apply(Op::Div, {sizes, step(extreme(Op::Maximum, sizes), 1)});
    const Value peaks = builder_.reduce(Op::Maximum, relative, axis_range(0, rows_.rank() - 1));
    const auto count = static_cast<double>(builder_.hint(peaks.size(0)));
    const Value usual = apply(Op::Mul, {extreme(Op::Add, peaks), number(kUsualShare / count)});
    // A column with a NaN stays as it is, so that the NaN reaches only its own results.
    const Value ratio = apply(Op::Maximum, {apply(Op::Div, {peaks, usual}), number(kLeastSize)});
    return apply(Op::Where, {apply(Op::Lt, {ratio, number(1)}), ratio, number(1)});
  }

  /// With 254 steps, rounding both ends outwards still fits in 8 bits, so nothing is clamped.
  [[nodiscard]] Value asymmetric() const {
    const Value low = apply(Op::Minimum, {extreme(Op::Minimum, rows_), number(0)});
    const Value high = apply(Op::Maximum, {extreme(Op::Maximum, rows_), number(0)});
    const Value scale = apply(Op::Add, {step(high, 254), step(apply(Op::Neg, {low}), 254)});
    const Value inverse = apply(Op::Div, {number(1), scale});
    const auto steps = [&](Value x) { return apply(Op::Round, {apply(Op::Mul, {x, inverse})}); };
    const Value zero = builder_.cast(apply(Op::Neg, {steps(low)}), DType::I32);
    const Value whole = apply(Op::Add, {builder_.cast(steps(rows_), DType::I32), zero});
    const Value stored = builder_.cast(builder_.cast(whole, DType::U8), DType::I32);
    return apply(Op::Mul, {builder_.cast(apply(Op::Sub, {stored, zero}), DType::F32), scale});
  }

 private:
  [[nodiscard]] Value apply(Op op, std::vector<Value> operands) const {
    return builder_.pointwise(op, std::move(operands));
  }
  [[nodiscard]] Value number(double value) const { return builder_.literal(value, DType::F32); }
  [[nodiscard]] Value extreme(Op op, Value x) const {
    return builder_.reduce(op, x, {x.rank() - 1}, true);
  }
  /// Never so small that its inverse overflows. A NaN stays, and spreads to the row's results.
  [[nodiscard]] Value step(Value range, double steps) const {
    return apply(Op::Maximum, {apply(Op::Div, {range, number(steps)}),
                               number(std::numeric_limits<float>::min())});
  }

  Builder& builder_;
  Value rows_;
};

Value transposed(Value x) {
  std::vector<int> order = axis_range(0, x.rank());
  std::swap(order[x.rank() - 2], order.back());
  return x.builder->permute(x, order);
}

/// Rounds each group along the last axis with a scale of its own.
Value rounded_in_groups(Value rows, const WeightTraits& format, bool by_pairs) {
  const Shape shape = rows.shape();
  if (format.group > 0 && mod(shape.back(), format.group) == 0)
    rows = rows.builder->reshape(rows, {floor_div(numel(shape), format.group), format.group});
  return rows.builder->reshape(RowRounder(rows).symmetric(format, by_pairs), shape);
}

/// The source of a broadcast along batch axes is frozen, even where their sizes are symbolic.
bool is_weight(const Graph& graph, NodeId id, const std::vector<bool>& frozen) {
  while (!frozen[id] && is_view(graph[id])) id = graph[id].inputs[0];
  return frozen[id];
}

bool is_layer(const Graph& graph, const Node& node, const std::vector<bool>& frozen) {
  return node.as<node::Matmul>() && node.type.dtype == DType::F32 && !frozen[node.inputs[0]] &&
         is_weight(graph, node.inputs[1], frozen) &&
         (node.origin < 0 || !graph.origins[node.origin].keeps_precision);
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

}  // namespace

Graph quantize_layers(Graph graph, const Quantization& quantization) {
  if (!quantization.weights) return graph;
  const std::vector<bool> frozen = frozen_nodes(graph);
  std::map<NodeId, std::vector<NodeId>> weights_by_left;
  for (const Node& node : graph.nodes) {
    if (is_layer(graph, node, frozen)) weights_by_left[node.inputs[0]].push_back(node.inputs[1]);
  }
  const auto layer =
      pattern::node_if([&](const Node& node) { return is_layer(graph, node, frozen); });
  return rewrite(graph, layer, [&](const Site& site) -> std::optional<Value> {
    const auto& [matcher, id, node, builder, copies] = site;
    const auto unrounded = [&](NodeId weight) -> std::optional<Value> {
      const Value found = compacted(copy_early(graph, weight, site.copies), 2);
      if (!numel(found.shape()).is_constant() || as_quantized(found)) return std::nullopt;
      return transposed(found);
    };
    const std::optional<Value> weight = unrounded(node.inputs[1]);
    if (!weight) return std::nullopt;

    // A feature far larger than the rest has small weights. Moving that factor from one operand to
    // the other lets both use their 8 bits. Layers with one input share it, and so its rounding.
    std::optional<Value> sizes;
    for (const NodeId sibling : weights_by_left.at(node.inputs[0])) {
      if (const auto other = unrounded(sibling)) {
        const Value own = RowRounder(*other).column_sizes();
        sizes = sizes ? builder.pointwise(Op::Maximum, {*sizes, own}) : own;
      }
    }
    Value left = builder.pointwise(Op::Mul, {copies[node.inputs[0]], sizes.value()});
    const Shape shape = left.shape();
    const Expr rows = numel(std::span(shape).first(shape.size() - 1));
    const bool rounds_left = quantization.activations && !provably_le(rows, kFewRows);
    if (rounds_left) left = RowRounder(left).asymmetric();
    const Value levelled = builder.pointwise(Op::Div, {*weight, sizes.value()});
    return builder.matmul(
        left, transposed(rounded_in_groups(levelled, *quantization.weights, rounds_left)));
  });
}

}  // namespace braze::graph
