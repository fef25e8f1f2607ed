#include "graph/ir/standard_attention.h"

#include <limits>

#include "graph/ir/pattern.h"

namespace braze::graph {
namespace {

constexpr double kHidden = -std::numeric_limits<double>::infinity();

/// Writes a subgraph whose nodes all have one shape. Unlike a Builder it folds nothing, so the
/// subgraph looks the same for all sizes.
class Elementwise {
 public:
  explicit Elementwise(TensorType scores) : dtype_(scores.dtype), shape_(std::move(scores.shape)) {}

  NodeId add(NodeKind kind, DType dtype, std::vector<NodeId> inputs = {}) {
    graph_.nodes.push_back({std::move(kind), std::move(inputs), {dtype, shape_}});
    return static_cast<NodeId>(graph_.nodes.size()) - 1;
  }
  NodeId input(DType dtype) {
    const auto index = static_cast<int>(graph_.inputs.size());
    return graph_.inputs.emplace_back(add(node::Input{index, row_major_strides(shape_)}, dtype));
  }
  NodeId number(double value) { return add(node::Literal{value}, dtype_); }
  NodeId apply(Op op, std::vector<NodeId> operands) {
    return add(node::Pointwise{op}, dtype_, std::move(operands));
  }
  NodeId position(int axis) { return add(node::Index{Expr::axis(axis, shape_[axis])}, DType::I64); }

  Subgraph finish(NodeId result) {
    graph_.outputs.push_back({result, row_major_strides(shape_)});
    return std::make_shared<const Graph>(std::move(graph_));
  }

 private:
  DType dtype_;
  Shape shape_;
  Graph graph_;
};

Subgraph causal_mask(const TensorType& type) {
  Elementwise mask(type);
  return mask.finish(
      mask.add(node::Pointwise{Op::Le}, DType::Bool, {mask.position(3), mask.position(2)}));
}

Subgraph masking(const TensorType& type, DType dtype, std::optional<double> fill) {
  Elementwise mod(type);
  const NodeId scores = mod.input(type.dtype);
  NodeId mask = mod.input(dtype);
  if (fill) return mod.finish(mod.apply(Op::Where, {mask, scores, mod.number(*fill)}));
  if (dtype == DType::Bool) mask = mod.apply(Op::Where, {mask, mod.number(0), mod.number(kHidden)});
  return mod.finish(mod.apply(Op::Add, {scores, mask}));
}

bool gives(const Subgraph& subgraph, std::size_t inputs, const pattern::Pattern& result) {
  return subgraph->inputs.size() == inputs &&
         pattern::Matcher(*subgraph).match(subgraph->outputs.at(0).value, result);
}

}  // namespace

NodeKind StandardAttention::to_node(std::span<const TensorType> inputs) const {
  ensure(inputs.size() >= 3 && inputs[0].shape.size() == 4 && inputs[1].shape.size() == 4,
         "attention takes q, k and v of four axes");
  TensorType scores{compute_dtype(inputs[0].dtype), inputs[0].shape};
  scores.shape.back() = inputs[1].shape[2];
  node::AttentionSettings settings{scale, plain_softmax, dropout};
  if (const auto mask = mask_among(inputs.size()))
    settings.score_mod = masking(scores, inputs[*mask].dtype, fill);
  if (causal) settings.mask = causal_mask(scores);
  return gradient ? NodeKind(node::AttentionGradient{settings}) : node::Attention{settings};
}

std::optional<StandardAttention> as_standard_attention(const NodeKind& kind) {
  using namespace pattern;
  const node::AttentionSettings* settings = attention_settings(kind);
  if (settings == nullptr) return std::nullopt;
  const auto input = [](int index) {
    return node_if([index](const Node& node) {
      return node.as<node::Input>() && node.as<node::Input>()->index == index;
    });
  };
  const auto position = [](int axis) {
    return node_if([axis](const Node& node) {
      return node.as<node::Index>() &&
             node.as<node::Index>()->value == Expr::axis(axis, node.type.shape[axis]);
    });
  };
  NodeId fill = kUnbound;
  const Pattern bias = either({input(1), op(Op::Where, {input(1), literal(0), literal(kHidden)})});
  const Pattern masked =
      either({op(Op::Add, {input(0), bias}),
              op(Op::Where, {input(1), input(0), bind(fill, pattern::kind<node::Literal>())})});
  if ((settings->score_mod && !gives(settings->score_mod, 2, masked)) ||
      (settings->mask && !gives(settings->mask, 0, op(Op::Le, {position(3), position(2)}))))
    return std::nullopt;
  return StandardAttention{
      settings->scale,
      settings->mask != nullptr,
      settings->plain_softmax,
      fill != kUnbound ? constant_of((*settings->score_mod)[fill]) : std::nullopt,
      settings->dropout,
      std::holds_alternative<node::AttentionGradient>(kind)};
}

}  // namespace braze::graph
