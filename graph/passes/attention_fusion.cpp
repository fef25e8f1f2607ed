#include <cmath>
#include <limits>

#include "graph/passes/passes.h"
#include "graph/passes/rewriting.h"

namespace braze::graph {
namespace {

using namespace pattern;

/// Tracing writes a batched matmul with a few views around it.
constexpr int kMostViews = 4;
/// A longer chain of constant factors is left alone.
constexpr int kMostFactors = 4;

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
  NodeId softmax = kUnbound, scores = kUnbound, mask = kUnbound;
  NodeId fill_if_false = kUnbound, fill_if_true = kUnbound;
  NodeId empty_rows = kUnbound;  ///< A safe softmax gives zeros there.
  std::array<NodeId, kMostFactors> factors = {kUnbound, kUnbound, kUnbound, kUnbound};

  /// `id` is the left operand of the second matmul.
  bool match(Matcher& matcher, NodeId id) {
    NodeId logits = kUnbound, peak = kUnbound, weights = kUnbound;
    const Pattern unmasked = scaled(regrouped(bind(scores, kind<node::Matmul>())), factors);
    const Pattern own = used(1, unmasked);
    const Pattern masked = either(
        {commuted(Op::Add, own, bind(mask)),
         op(Op::Where, {bind(mask), own, bind(fill_if_false, kind<node::Literal>())}),
         op(Op::Where, {bind(mask), bind(fill_if_true, kind<node::Literal>()), own}), unmasked});
    const Pattern shifted =
        op(Op::Sub, {bind(logits, used(2, masked)),
                     per_row(bind(peak, along_rows(Op::Maximum, bind(logits))))});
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

/// Negates the source of a view, which is smaller than the view if that broadcasts.
Value negated(Value mask) {
  Builder& builder = *mask.builder;
  Node view = mask.node();
  if (!is_view(view)) {
    return builder.pointwise(Op::Xor, {mask, builder.literal(std::int64_t{1}, DType::Bool)});
  }
  view.inputs[0] = negated({&builder, view.inputs[0]}).id;
  return builder.add(std::move(view));
}

std::optional<Value> as_attention(const Site& site) {
  const Graph& graph = site.matcher.graph;
  WrittenAttention found;
  if (!found.match(site.matcher, site.node.inputs[0])) return std::nullopt;
  const Shape& shape = graph[found.softmax].type.shape;
  StandardAttention settings{.scale = found.scale(graph),
                             .plain_softmax = found.empty_rows == kUnbound};
  // Without keys, the matmul gives zeros and a plain softmax NaN.
  if (site.node.type.dtype != DType::F32 || shape.size() > 4 || !provably_le(1, shape.back()) ||
      !std::isnormal(static_cast<float>(settings.scale)))
    return std::nullopt;

  Shape heads(shape.begin(), shape.end() - 2);
  heads.resize(2, 1);
  const auto with_heads = [&](Value x) {
    return site.builder.reshape(x, {heads[0], heads[1], x.size(-2), x.size(-1)});
  };
  const auto operand = [&](int k) {
    return with_heads(site.copies[graph[found.scores].inputs[k]]);
  };
  std::vector<Value> inputs{operand(0), site.builder.permute(operand(1), std::array{0, 1, 3, 2}),
                            with_heads(site.input(1))};
  if (found.mask != kUnbound) {
    const Value mask = site.copies[found.mask];
    inputs.push_back(with_heads(found.fill_if_true != kUnbound ? negated(mask) : mask));
  }
  if (const NodeId fill = std::max(found.fill_if_false, found.fill_if_true); fill != kUnbound)
    settings.fill = constant_of(graph[fill]);
  return site.builder.reshape(site.builder.attention(std::move(inputs), settings),
                              site.node.type.shape);
}

}  // namespace

Graph fuse_attention(Graph graph) {
  const Pattern softmax = op(Op::Mul, {op(Op::ExpBelow, {})});
  const Pattern weights = regrouped(either({softmax, op(Op::Where, {any(), any(), softmax})}));
  return rewrite(std::move(graph), kind<node::Matmul>({weights}), as_attention);
}

}  // namespace braze::graph
