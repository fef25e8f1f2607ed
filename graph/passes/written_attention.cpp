#include "graph/passes/written_attention.h"

#include <limits>

namespace braze::graph {
namespace {

using namespace pattern;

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

}  // namespace

Pattern regrouped(const Pattern& x, int views) {
  return views == 0 ? x : either({x, in_order(0, used(1, regrouped(x, views - 1)))});
}

Pattern peak_of(const Pattern& x) { return per_row(along_rows(Op::Maximum, x)); }

bool WrittenAttention::match(Matcher& matcher, NodeId id) {
  NodeId peak = kUnbound, weights = kUnbound;
  const Pattern shifted = op(Op::Sub, {bind(logits, used(2, any())),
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

bool WrittenAttention::has_standard_logits(Matcher& matcher) {
  const Pattern unmasked = scaled(regrouped(bind(scores, kind<node::Matmul>())), factors);
  const Pattern own = used(1, unmasked);
  const Pattern masked = either(
      {commuted(Op::Add, own, bind(mask)),
       op(Op::Where, {bind(mask), own, bind(fill_if_false, kind<node::Literal>())}),
       op(Op::Where, {bind(mask), bind(fill_if_true, kind<node::Literal>()), own}), unmasked});
  return matcher.match(logits, masked);
}

double WrittenAttention::scale(const Graph& graph) const {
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

}  // namespace braze::graph
