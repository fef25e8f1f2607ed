#include <cmath>
#include <limits>

#include "graph/ir/block_mask.h"
#include "graph/passes/passes.h"
#include "graph/passes/score_mod.h"

namespace braze::graph {
namespace {

using namespace pattern;

/// Tracing writes a batched matmul with a few views around it.
constexpr int kMostViews = 4;
/// A longer chain of constant factors is left alone.
constexpr int kMostFactors = 4;
/// A generated score_mod has queries in its lanes. Fewer are better off as they are written.
constexpr int kFewestQueries = 16;
/// From here on, a mask is better computed in the kernel than stored.
constexpr int kManyKeys = 256;

/// A view that takes its source's elements in order, for each position along its axes but the last
/// `repeated`. Any number of nodes may use it.
Pattern in_order(std::size_t repeated, Pattern source) {
  return [repeated, source = std::move(source)](Matcher& matcher, NodeId id) {
    const Node& view = matcher.graph[id];
    if (!is_view(view) || view.type.shape.size() < repeated) return false;
    const Shape& from = matcher.graph[view.inputs[0]].type.shape;
    const Shape& to = view.type.shape;
    const std::span axes = std::span(to).first(to.size() - repeated);
    const bool keeps_matrices = from.size() >= 2 && to.size() >= 2 && numel(from) == numel(to) &&
                                std::equal(to.end() - 2, to.end(), from.end() - 2);
    return (repeated > 0 || keeps_matrices) &&
           linear_offset(view.as<node::Reindex>()->map.indices, row_major_strides(from)) ==
               linear_offset(axes_of(axes), row_major_strides(axes)) &&
           source(matcher, view.inputs[0]);
  };
}

/// `x`, behind any views that only regroup the batch axes.
Pattern regrouped(const Pattern& x, int views = kMostViews) {
  return views == 0 ? x : either({x, in_order(0, used(1, regrouped(x, views - 1)))});
}

/// A value for each row, perhaps broadcast along it.
Pattern per_row(const Pattern& x) { return either({in_order(1, x), x}); }

Pattern along_rows(Op op, const Pattern& x) {
  const auto reduces_last_axis = [op](const Node& node) {
    const auto* reduce = node.as<node::Reduce>();
    return reduce != nullptr && reduce->op == op &&
           reduce->axes == std::vector{static_cast<int>(node.type.shape.size())};
  };
  return node_if(reduces_last_axis, {x});
}

/// `x` times or over constants, each of which binds one of `factors`.
Pattern scaled(const Pattern& x, std::span<NodeId> factors) {
  if (factors.empty()) return x;
  const Pattern inner = [x, factors](Matcher& matcher, NodeId id) {
    return matcher.uses(id) == 1 && scaled(x, factors.subspan(1))(matcher, id);
  };
  const Pattern number = kind<node::Literal>();
  return either({x, bind(factors[0], either({commuted(Op::Mul, inner, number),
                                             op(Op::Div, {inner, number})}))});
}

struct WrittenAttention {
  NodeId softmax = kUnbound, logits = kUnbound, scores = kUnbound, mask = kUnbound;
  NodeId fill_if_false = kUnbound, fill_if_true = kUnbound;
  NodeId empty_rows = kUnbound;  ///< A safe softmax gives zeros there.
  std::array<NodeId, kMostFactors> factors = {kUnbound, kUnbound, kUnbound, kUnbound};

  /// `id` is the left operand of the second matmul. It may be the softmax of any logits.
  bool match(Matcher& matcher, NodeId id) {
    NodeId peak = kUnbound, weights = kUnbound;
    const Pattern shifted = op(
        Op::Sub,
        {bind(logits, used(2, any())), per_row(bind(peak, along_rows(Op::Maximum, bind(logits))))});
    const Pattern inverse_total =
        op(Op::Div, {literal(1), per_row(along_rows(Op::Add, bind(weights)))});
    const Pattern plain = used(1, op(Op::Mul, {bind(weights, used(2, op(Op::ExpBelow, {shifted}))),
                                               per_row(inverse_total)}));
    const Pattern is_empty =
        op(Op::Eq, {per_row(bind(peak)), literal(-std::numeric_limits<double>::infinity())});
    const Pattern safe = used(1, op(Op::Where, {bind(empty_rows), literal(0), plain}));
    return matcher.match(id, regrouped(bind(softmax, either({plain, safe})))) &&
           (empty_rows == kUnbound || matcher.match(empty_rows, per_row(is_empty)));
  }

  /// Whether the kernels have all that lies between the logits and a matmul built in.
  bool has_standard_logits(Matcher& matcher) {
    const Pattern unmasked = scaled(regrouped(bind(scores, kind<node::Matmul>())), factors);
    const Pattern own = used(1, unmasked);
    const Pattern masked = either(
        {commuted(Op::Add, own, bind(mask)),
         op(Op::Where, {bind(mask), own, bind(fill_if_false, kind<node::Literal>())}),
         op(Op::Where, {bind(mask), bind(fill_if_true, kind<node::Literal>()), own}), unmasked});
    return matcher.match(logits, masked);
  }

  [[nodiscard]] double scale(const Graph& graph) const {
    double result = 1;
    for (const NodeId id : factors) {
      if (id == kUnbound) break;
      const std::vector<NodeId>& operands = graph[id].inputs;
      const double number =
          constant_of(graph[operands[1]]).value_or(constant_of(graph[operands[0]]).value_or(0));
      result = is_op(graph[id], Op::Mul) ? result * number : result / number;
    }
    return result;
  }
};

class Fuser {
 public:
  explicit Fuser(const Site& site) : site_(site) {}

  std::optional<Value> run(bool generates_score_mods) {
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
    const auto own = generates_score_mods && builder_.hint(shape_[2]) >= kFewestQueries
                         ? find_score_mod(site_, found_.logits, shape_,
                                          regrouped(bind(matmul, kind<node::Matmul>())))
                         : std::nullopt;
    const bool skips_blocks =
        own && own->visible && !own->reads_large_operand && builder_.hint(shape_[3]) >= kManyKeys;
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

Graph fuse_attention(Graph graph, bool generates_score_mods) {
  const Pattern softmax = op(Op::Mul, {op(Op::ExpBelow, {})});
  const Pattern weights = regrouped(either({softmax, op(Op::Where, {any(), any(), softmax})}));
  return rewrite(std::move(graph), kind<node::Matmul>({weights}),
                 [&](const Site& site) { return Fuser(site).run(generates_score_mods); });
}

}  // namespace braze::graph
