#include <map>

#include "graph/passes/written_attention.h"

namespace braze::graph {
namespace {

using namespace pattern;

/// Keeps the recursion small.
constexpr std::size_t kMostNodes = 120;

Value with_one_more(Value x, int axis) {
  Shape shape = x.shape();
  shape[axis] += 1;
  const std::vector<Expr> at = axes_of(shape);
  return x.builder->reindex(x, shape, {at, {x.size(axis) - 1 - at[axis]}});
}

bool drops_last_column(const Node& view, Shape from) {
  Shape to = view.type.shape;
  const std::vector<Expr> at = axes_of(to);
  to.back() += 1;
  return from.size() >= 2 && numel(from) == numel(to) &&
         std::equal(to.end() - 2, to.end(), from.end() - 2) &&
         linear_offset(view.as<node::Reindex>()->map.indices, row_major_strides(from)) ==
             linear_offset(at, row_major_strides(to));
}

class Sinks {
 public:
  explicit Sinks(const Site& site) : site_(site) {}

  std::optional<Value> run() {
    const Node& view = graph_[site_.node.inputs[0]];
    const Shape& shape = graph_[view.inputs[0]].type.shape;
    // Shifting the logits by their maximum first changes no bit of a softmax.
    const Pattern joined = bind(joined_, kind<node::Concat>({bind(logits_, used(1, any()))}));
    if (!drops_last_column(view, shape) || !found_.match(site_.matcher, view.inputs[0]) ||
        found_.empty_rows != kUnbound ||
        !site_.matcher.match(
            found_.logits,
            either({joined, op(Op::Sub, {used(2, joined), peak_of(bind(joined_))})})))
      return std::nullopt;
    const Node& concat = graph_[joined_];
    const int last = static_cast<int>(concat.type.shape.size()) - 1;
    if (concat.inputs.size() != 2 || concat.as<node::Concat>()->axis != last ||
        graph_[concat.inputs[1]].type.shape[last] != 1 ||
        builder_.hint(concat.type.shape[last - 1]) < kFewestQueries)
      return std::nullopt;

    const Expr keys = concat.type.shape[last] - 1;
    const Value is_key =
        apply(Op::Lt, {builder_.index(Expr::axis(0, keys + 1), {keys + 1}), builder_.index(keys)});
    const Value logits =
        apply(Op::Where, {is_key, padded(logits_), site_.copies[concat.inputs[1]]});
    if (!has_scores_) return std::nullopt;
    Shape rows = view.type.shape;
    rows.back() += 1;
    const Value values = site_.input(1);
    return builder_.matmul(builder_.reshape(softmax(logits), rows),
                           with_one_more(values, values.rank() - 2));
  }

 private:
  [[nodiscard]] Value apply(Op op, std::vector<Value> operands) const {
    return builder_.pointwise(op, std::move(operands));
  }

  [[nodiscard]] Value softmax(Value x) const {
    const auto along_rows = [&](Op op, Value y) {
      return builder_.reduce(op, y, {x.rank() - 1}, true);
    };
    const Value weights = apply(Op::ExpBelow, {apply(Op::Sub, {x, along_rows(Op::Maximum, x)})});
    return apply(Op::Mul, {weights, apply(Op::Div, {builder_.literal(1.0, x.dtype()),
                                                    along_rows(Op::Add, weights)})});
  }

  /// The same values and one more column. The matmul gets that from a key of zeros.
  Value padded(NodeId id) {
    if (const auto known = padded_.find(id); known != padded_.end()) return known->second;
    const Node& node = graph_[id];
    TensorType type = node.type;
    type.shape.back() += 1;
    Value& result = padded_[id];
    if (node.as<node::Literal>()) return result = builder_.add(node.kind, {}, type);
    if (node.as<node::Pointwise>() && padded_.size() < kMostNodes) {
      std::vector<Value> inputs;
      for (const NodeId input : node.inputs) inputs.push_back(padded(input));
      return result = builder_.add(node.kind, inputs, type);
    }
    if (has_scores_ || type.dtype != DType::F32 ||
        !site_.matcher.match(id, regrouped(bind(matmul_, kind<node::Matmul>()))))
      return result = with_one_more(site_.copies[id], static_cast<int>(type.shape.size()) - 1);
    has_scores_ = true;
    const auto operand = [&](int k) { return site_.copies[graph_[matmul_].inputs[k]]; };
    const Value keys = with_one_more(operand(1), operand(1).rank() - 1);
    return result = builder_.reshape(builder_.matmul(operand(0), keys), type.shape);
  }

  const Site& site_;
  const Graph& graph_ = site_.matcher.graph;
  Builder& builder_ = site_.builder;
  WrittenAttention found_;
  NodeId joined_ = kUnbound, logits_ = kUnbound, matmul_ = kUnbound;
  bool has_scores_ = false;
  std::map<NodeId, Value> padded_;
};

}  // namespace

Graph sinks_as_keys(Graph graph) {
  const Pattern softmax = regrouped(op(Op::Mul, {op(Op::ExpBelow, {})}));
  const Pattern root = kind<node::Matmul>({used(1, node_if(is_view, {softmax}))});
  return rewrite(std::move(graph), root, [](const Site& site) { return Sinks(site).run(); });
}

}  // namespace braze::graph
