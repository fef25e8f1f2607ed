#include "graph/passes/attention_fusion.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <map>

#include "graph/passes/rewriting.h"

namespace braze::graph {
namespace {

constexpr NodeId kNone = -1;
/// Tracing writes a batched product with a few views around it.
constexpr int kMostViews = 4;

struct Match {
  NodeId scores = kNone;  ///< The first Matmul.
  Shape shape;            ///< Of the softmax.
  node::Attention settings{.plain_softmax = true};
  NodeId mask = kNone;
  bool mask_hides = false;  ///< Where it is true.
};

class Matcher {
 public:
  explicit Matcher(const Graph& graph) : graph_(graph), users_(graph.nodes.size()) {
    for (const Node& node : graph.nodes) {
      for (const NodeId input : node.inputs) ++users_[input];
    }
    for (const Output& output : graph.outputs) ++users_[output.value];
    for (const Update& update : graph.updates) ++users_[update.value];
  }

  /// `product` is the second Matmul.
  [[nodiscard]] std::optional<Match> match(const Node& product) const {
    NodeId id = before_reshapes(product.inputs[0]);
    if (users_[id] != 1) return std::nullopt;
    Match found{.shape = graph_[id].type.shape};
    // Without keys, the product is zero and an attention NaN.
    if (found.shape.size() > 4 || !provably_le(1, found.shape.back())) return std::nullopt;
    NodeId zero_test = kNone;
    if (is(id, Op::Where) && constant(input(id, 1)) == 0.0) {
      zero_test = input(id, 0);
      id = input(id, 2);
      found.settings.plain_softmax = false;
    }
    id = softmax_input(id, zero_test);
    if (id == kNone) return std::nullopt;

    id = take_mask(id, found);
    while (const auto unscaled = take_scale(id, found.settings.scale)) id = *unscaled;
    found.scores = before_reshapes(id);
    const bool is_alone = id == found.scores || users_[found.scores] == 1;
    const bool scale_fits = std::isnormal(static_cast<float>(found.settings.scale));
    if (!graph_[found.scores].as<node::Matmul>() || !is_alone || !scale_fits) return std::nullopt;
    return found;
  }

 private:
  [[nodiscard]] NodeId input(NodeId id, int k) const { return graph_[id].inputs[k]; }

  [[nodiscard]] bool is(NodeId id, Op op) const {
    const auto* pointwise = graph_[id].as<node::Pointwise>();
    return pointwise != nullptr && pointwise->op == op;
  }

  [[nodiscard]] std::optional<double> constant(NodeId id) const {
    const auto* literal = graph_[id].as<node::Literal>();
    return literal != nullptr ? std::optional(to_double(literal->value)) : std::nullopt;
  }

  /// The row-major offset in its source of each element of a view.
  [[nodiscard]] Expr source_offset(const Node& view) const {
    return linear_offset(view.as<node::Reindex>()->map.indices,
                         row_major_strides(graph_[view.inputs[0]].type.shape));
  }

  /// Looks through views that only regroup the batch axes.
  [[nodiscard]] NodeId before_reshapes(NodeId id) const {
    for (int views = 0; views < kMostViews && is_view(graph_[id]); ++views) {
      const Shape& to = graph_[id].type.shape;
      const Shape& from = graph_[input(id, 0)].type.shape;
      const bool regroups =
          from.size() >= 2 && std::equal(to.end() - 2, to.end(), from.end() - 2) &&
          numel(from) == numel(to) &&
          source_offset(graph_[id]) == linear_offset(axes_of(to), row_major_strides(to));
      if (!regroups || (views > 0 && users_[id] != 1)) break;
      id = input(id, 0);
    }
    return id;
  }

  /// The source of a view that has that source's element for each row, or else the node itself.
  [[nodiscard]] NodeId per_row(NodeId id) const {
    if (!is_view(graph_[id]) || graph_[id].type.shape.empty()) return id;
    const Shape& shape = graph_[id].type.shape;
    const std::span rows = std::span(shape).first(shape.size() - 1);
    const bool fits =
        source_offset(graph_[id]) == linear_offset(axes_of(rows), row_major_strides(rows));
    return fits ? input(id, 0) : id;
  }

  [[nodiscard]] bool reduces_rows(NodeId id, Op op, NodeId source) const {
    const auto* reduce = graph_[id].as<node::Reduce>();
    const int last = static_cast<int>(graph_[source].type.shape.size()) - 1;
    return reduce != nullptr && reduce->op == op && input(id, 0) == source &&
           reduce->axes == std::vector{last};
  }

  /// The x of exp(x - max(x)) * (1 / sum), or kNone. `zero_test`, if any, is max(x) == -inf.
  [[nodiscard]] NodeId softmax_input(NodeId id, NodeId zero_test) const {
    if (!is(id, Op::Mul) || users_[id] != 1) return kNone;
    const NodeId weights = input(id, 0);
    const NodeId factor = per_row(input(id, 1));
    if (!is(weights, Op::ExpBelow) || !is(input(weights, 0), Op::Sub) || users_[weights] != 2)
      return kNone;
    if (!is(factor, Op::Div) || constant(input(factor, 0)) != 1.0 ||
        !reduces_rows(per_row(input(factor, 1)), Op::Add, weights)) {
      return kNone;
    }
    const NodeId x = input(input(weights, 0), 0);
    const NodeId peak = per_row(input(input(weights, 0), 1));
    if (!reduces_rows(peak, Op::Maximum, x) || users_[x] != 2) return kNone;
    if (zero_test == kNone) return x;
    const NodeId test = per_row(zero_test);
    const bool tests_peak = is(test, Op::Eq) && per_row(input(test, 0)) == peak &&
                            constant(input(test, 1)) == -std::numeric_limits<double>::infinity();
    return tests_peak ? x : kNone;
  }

  [[nodiscard]] std::optional<NodeId> take_scale(NodeId id, double& scale) const {
    if (!is(id, Op::Mul) && !is(id, Op::Div)) return std::nullopt;
    const int number = is(id, Op::Mul) && constant(input(id, 0)) ? 0 : 1;
    const std::optional<double> factor = constant(input(id, number));
    if (!factor || users_[input(id, 1 - number)] != 1) return std::nullopt;
    scale = is(id, Op::Mul) ? scale * *factor : scale / *factor;
    return input(id, 1 - number);
  }

  [[nodiscard]] bool is_scaled_matmul(NodeId id) const {
    double scale = 1;
    if (users_[id] != 1) return false;
    while (const auto unscaled = take_scale(id, scale)) id = *unscaled;
    return graph_[before_reshapes(id)].as<node::Matmul>() != nullptr;
  }

  /// Returns the scores before their mask, if they have one.
  NodeId take_mask(NodeId id, Match& found) const {
    for (const int k : {0, 1}) {
      if (is(id, Op::Add) && is_scaled_matmul(input(id, k))) {
        found.mask = input(id, 1 - k);
        return input(id, k);
      }
      if (is(id, Op::Where) && is_scaled_matmul(input(id, 1 + k)) && constant(input(id, 2 - k))) {
        found.mask = input(id, 0);
        found.mask_hides = k == 1;
        found.settings.fill = constant(input(id, 2 - k));
        return input(id, 1 + k);
      }
    }
    return id;
  }

  const Graph& graph_;
  std::vector<int> users_;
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

Value build_attention(const Match& match, Value queries, Value transposed_keys, Value values,
                      std::optional<Value> mask) {
  Builder& builder = *queries.builder;
  Shape heads(match.shape.begin(), match.shape.end() - 2);
  heads.resize(2, 1);
  const auto with_heads = [&](Value x) {
    return builder.reshape(x, {heads[0], heads[1], x.size(-2), x.size(-1)});
  };
  const Value keys = builder.permute(with_heads(transposed_keys), std::array{0, 1, 3, 2});
  std::vector<Value> inputs{with_heads(queries), keys, with_heads(values)};
  if (mask) inputs.push_back(with_heads(match.mask_hides ? negated(*mask) : *mask));
  return builder.attention(std::move(inputs), match.settings);
}

}  // namespace

Graph recognize_attention(Graph graph) {
  const Matcher matcher(graph);
  std::map<NodeId, Match> matches;
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    if (!graph[id].as<node::Matmul>()) continue;
    if (auto match = matcher.match(graph[id])) matches.emplace(id, std::move(*match));
  }
  if (matches.empty()) return graph;

  return rewritten(graph, [&](NodeId id, std::span<const Value> copies) -> std::optional<Value> {
    const auto found = matches.find(id);
    if (found == matches.end()) return std::nullopt;
    const Match& match = found->second;
    const std::vector<NodeId>& operands = graph[match.scores].inputs;
    const Value attention = build_attention(
        match, copies[operands[0]], copies[operands[1]], copies[graph[id].inputs[1]],
        match.mask == kNone ? std::nullopt : std::optional(copies[match.mask]));
    return attention.builder->reshape(attention, graph[id].type.shape);
  });
}

}  // namespace braze::graph
