#include "graph/passes/score_mod.h"

#include <limits>
#include <map>

#include "graph/ir/block_mask.h"
#include "graph/passes/narrowing.h"

namespace braze::graph {
namespace {

/// Keeps the generated code, and the recursion that finds it, small.
constexpr std::size_t kMostNodes = 120;

class Finder {
 public:
  Finder(const Site& site, const Shape& shape) : site_(site), shape_(shape) {
    for (std::size_t k = 0; k < graph_.hints.size(); ++k)
      builder_.symbol(graph_.hints[k], graph_.lower_bounds[k]);
  }

  std::optional<ScoreMod> run(NodeId logits, const pattern::Pattern& scores) && {
    if (!reaches_scores(logits, scores) || logits == found_.scores) return std::nullopt;
    for (const auto& [id, uses] : uses_on_path_) {
      if (uses != site_.matcher.uses(id)) return std::nullopt;
    }
    const Value first = builder_.input({DType::F32, shape_}, row_major_strides(shape_));
    builder_.output(on_path(logits, first), row_major_strides(shape_));
    find_visible(graph_[logits]);
    found_.subgraph = std::make_shared<const Graph>(std::move(builder_).finish());
    return std::move(found_);
  }

 private:
  bool reaches_scores(NodeId id, const pattern::Pattern& scores) {
    if (const auto known = reaches_.find(id); known != reaches_.end()) return known->second;
    bool& reaches = reaches_[id];
    if (found_.scores == pattern::kUnbound && graph_[id].type.dtype == DType::F32 &&
        site_.matcher.match(id, scores)) {
      found_.scores = id;
      return reaches = true;
    }
    if (!graph_[id].as<node::Pointwise>() || reaches_.size() > kMostNodes) return false;
    for (const NodeId input : graph_[id].inputs) {
      if (!reaches_scores(input, scores)) continue;
      ++uses_on_path_[input];
      reaches = true;
    }
    return reaches;
  }

  /// These get the subgraph's shape, so that no view stands between them and the scores.
  Value on_path(NodeId id, Value scores) {
    if (id == found_.scores) return scores;
    if (!reaches_[id]) return builder_.reshape(beside_path(id), shape_);
    if (const auto known = copies_.find(id); known != copies_.end()) return known->second;
    std::vector<Value> inputs;
    for (const NodeId input : graph_[id].inputs) inputs.push_back(on_path(input, scores));
    return copies_[id] = builder_.add(graph_[id].kind, inputs, {graph_[id].type.dtype, shape_});
  }

  /// What is large is computed again for each score, and the rest is an operand.
  Value beside_path(NodeId id) {
    if (const auto known = copies_.find(id); known != copies_.end()) return known->second;
    const Node& node = graph_[id];
    const bool is_large =
        2 * builder_.hint(numel(node.type.shape)) >= builder_.hint(shape_[2] * shape_[3]);
    const bool is_inlined = is_large && copies_.size() + depth_ < kMostNodes &&
                            (node.as<node::Pointwise>() || node.as<node::Reindex>());
    if (!is_inlined && !node.as<node::Literal>() && !node.as<node::Index>()) {
      found_.operands.push_back(site_.copies[id]);
      found_.reads_large_operand |= is_large;
      return copies_[id] = builder_.input(node.type, row_major_strides(node.type.shape));
    }
    ++depth_;
    std::vector<Value> inputs;
    for (const NodeId input : node.inputs) inputs.push_back(beside_path(input));
    --depth_;
    return copies_[id] = builder_.add(node.kind, inputs, node.type);
  }

  void find_visible(const Node& last) {
    if (!is_op(last, Op::Where) || reaches_[last.inputs[0]]) return;
    const auto hides = [&](int k) {
      return constant_of(graph_[last.inputs[k]]) == -std::numeric_limits<double>::infinity();
    };
    const Value condition = site_.copies[last.inputs[0]];
    if (hides(1) || hides(2))
      found_.visible = site_.builder.reshape(hides(2) ? condition : negated(condition), shape_);
  }

  const Site& site_;
  const Graph& graph_ = site_.matcher.graph;
  const Shape& shape_;
  Builder builder_;
  ScoreMod found_;
  std::map<NodeId, bool> reaches_;
  std::map<NodeId, int> uses_on_path_;
  std::map<NodeId, Value> copies_;
  std::size_t depth_ = 0;
};

/// Whether `x` is true anywhere in each block of its last two axes, which is `last_block` wide.
Value any_in_blocks(Value x, const Expr& last_block) {
  const Expr columns = floor_div(x.size(3) + last_block - 1, last_block);
  const Shape shape{x.size(0), x.size(1),  shape_in_blocks(x.shape())[2],
                    columns,   kMaskBlock, last_block};
  const std::vector<Expr> at = axes_of(shape);
  const Expr row = at[2] * kMaskBlock + at[4], column = at[3] * last_block + at[5];
  const IndexMap map{{at[0], at[1], row, column}, {x.size(2) - 1 - row, x.size(3) - 1 - column}};
  return x.builder->reduce(Op::Or, x.builder->reindex(x, shape, map), {4, 5});
}

}  // namespace

std::optional<ScoreMod> find_score_mod(const Site& site, NodeId logits, const Shape& shape,
                                       const pattern::Pattern& scores) {
  return Finder(site, shape).run(logits, scores);
}

Value visible_blocks(Value visible, Value values) {
  Builder& builder = *visible.builder;
  const Value zeros = builder.pointwise(Op::Sub, {values, values});
  const Value spreads =
      builder.reduce(Op::Or, builder.pointwise(Op::Ne, {zeros, zeros}), {3}, true);
  const Value by_key = builder.permute(any_in_blocks(spreads, 1), std::array{0, 1, 3, 2});
  return builder.pointwise(Op::Or, {any_in_blocks(compacted(visible, 2), kMaskBlock), by_key});
}

Value negated(Value mask) {
  Builder& builder = *mask.builder;
  Node view = mask.node();
  if (!is_view(view)) {
    return builder.pointwise(Op::Xor, {mask, builder.literal(std::int64_t{1}, DType::Bool)});
  }
  view.inputs[0] = negated({&builder, view.inputs[0]}).id;
  return builder.add(std::move(view));
}

}  // namespace braze::graph
