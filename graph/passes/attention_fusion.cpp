#include <cmath>

#include "graph/ir/block_mask.h"
#include "graph/passes/passes.h"
#include "graph/passes/score_mod.h"
#include "graph/passes/written_attention.h"

namespace braze::graph {
namespace {

using namespace pattern;

/// From here on, a mask is better computed in the kernel than stored.
constexpr int kManyKeys = 256;

class Fuser {
 public:
  explicit Fuser(const Site& site) : site_(site) {}

  std::optional<Value> run() {
    if (site_.node.type.dtype != DType::F32 || !found_.match(site_.matcher, site_.node.inputs[0]))
      return std::nullopt;
    const Shape& shape = graph_[found_.softmax].type.shape;
    // Without keys, the matmul gives zeros and a plain softmax NaN.
    if (shape.size() < 2 || shape.size() > 4 || !provably_le(1, shape.back())) return std::nullopt;
    shape_.assign(shape.begin(), shape.end() - 2);
    shape_.resize(2, 1);
    shape_.insert(shape_.end(), shape.end() - 2, shape.end());

    const bool is_standard = found_.has_standard_logits(site_.matcher) &&
                             std::isnormal(static_cast<float>(found_.scale(graph_)));
    NodeId matmul = kUnbound;
    const bool may_skip_blocks = builder_.hint(shape_[3]) >= kManyKeys && found_.mask != kUnbound;
    const auto own = (!is_standard || may_skip_blocks) && builder_.hint(shape_[2]) >= kFewestQueries
                         ? find_score_mod(site_, found_.logits, shape_,
                                          regrouped(bind(matmul, kind<node::Matmul>())))
                         : std::nullopt;
    const bool skips_blocks = own && own->visible && !own->reads_large_operand;
    if (!is_standard && !own) return std::nullopt;
    const Value result = is_standard && !skips_blocks ? standard() : generated(own.value(), matmul);
    return builder_.reshape(result, site_.node.type.shape);
  }

 private:
  [[nodiscard]] Value with_heads(Value x) const {
    return builder_.reshape(x, {shape_[0], shape_[1], x.size(-2), x.size(-1)});
  }

  [[nodiscard]] std::vector<Value> matrices(NodeId matmul) const {
    const auto operand = [&](int k) { return with_heads(site_.copies[graph_[matmul].inputs[k]]); };
    return {operand(0), builder_.permute(operand(1), std::array{0, 1, 3, 2}),
            with_heads(site_.input(1))};
  }

  [[nodiscard]] Value standard() const {
    StandardAttention settings{.scale = found_.scale(graph_),
                               .plain_softmax = found_.empty_rows == kUnbound};
    std::vector<Value> inputs = matrices(found_.scores);
    if (found_.mask != kUnbound) {
      const Value mask = site_.copies[found_.mask];
      inputs.push_back(with_heads(found_.fill_if_true != kUnbound ? negated(mask) : mask));
    }
    if (const NodeId fill = std::max(found_.fill_if_false, found_.fill_if_true); fill != kUnbound)
      settings.fill = constant_of(graph_[fill]);
    return builder_.attention(std::move(inputs), settings);
  }

  [[nodiscard]] Value generated(const ScoreMod& own, NodeId matmul) const {
    node::Attention settings{
        {.plain_softmax = found_.empty_rows == kUnbound, .score_mod = own.subgraph}};
    std::vector<Value> inputs = matrices(matmul);
    const Value values = inputs[2];
    inputs.insert(inputs.end(), own.operands.begin(), own.operands.end());
    if (own.visible) {
      settings.mask = block_mask(shape_);
      inputs.push_back(visible_blocks(*own.visible, values));
    }
    return builder_.add(settings, inputs,
                        {DType::F32, {shape_[0], shape_[1], shape_[2], values.size(3)}});
  }

  const Site& site_;
  const Graph& graph_ = site_.matcher.graph;
  Builder& builder_ = site_.builder;
  WrittenAttention found_;
  Shape shape_;  ///< Of the scores, with four axes.
};

}  // namespace

Graph fuse_attention(Graph graph) {
  const Pattern softmax = op(Op::Mul, {op(Op::ExpBelow, {})});
  const Pattern weights = regrouped(either({softmax, op(Op::Where, {any(), any(), softmax})}));
  return rewrite(sinks_as_keys(std::move(graph)), kind<node::Matmul>({weights}),
                 [&](const Site& site) { return Fuser(site).run(); });
}

}  // namespace braze::graph
