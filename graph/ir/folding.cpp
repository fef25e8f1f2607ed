#include <algorithm>
#include <cstdlib>

#include "graph/ir/builder.h"
#include "graph/ir/pattern.h"

namespace braze::graph {
namespace {

/// Composing views can double an expression each time.
constexpr int kMaxVariableMentions = 48;

bool is_short(std::span<const Expr> exprs) {
  int mentions = 0;
  for (const Expr& expr : exprs) expr.for_each_variable([&](const Atom&) { ++mentions; });
  return mentions <= kMaxVariableMentions;
}

class Folder {
 public:
  Folder(Builder& builder, const Node& node) : builder_(builder), node_(node) {}

  template <class Kind>
  std::optional<Value> operator()(const Kind& /*n*/) const {
    return std::nullopt;
  }

  std::optional<Value> operator()(const node::Index& n) const {
    const auto constant = n.value.as_constant();
    return constant ? literal(*constant) : std::nullopt;
  }

  std::optional<Value> operator()(const node::Pointwise& n) const {
    const DType from = input(node_.inputs.size() - 1).dtype();
    if (op_info(n.op).result == OpInfo::Result::Chosen && from == node_.type.dtype) return input(0);
    if (const auto first = constant_of(0)) {
      if (n.op == Op::Where) return input(to_double(*first) != 0 ? 1 : 2);
      if (n.op == Op::Cast && casts_alike_everywhere(*first, from)) return literal(*first);
    }
    std::vector<Scalar> constants;
    for (std::size_t k = 0; k < node_.inputs.size(); ++k) {
      if (const auto constant = constant_of(k)) constants.push_back(*constant);
    }
    if (constants.size() == node_.inputs.size()) {
      if (const auto result = fold(n.op, from, constants)) return literal(*result);
    }
    if (node_.inputs.size() != 2) return std::nullopt;
    if (const auto operand = drop_neutral_operand(n.op)) return operand;
    return fold_index_arithmetic(n.op);
  }

  std::optional<Value> operator()(const node::Reindex& n) const {
    const Node source = input(0).node();
    const auto never = [](const Expr& condition) { return provably_lt(condition, 0); };
    if (is_empty(source.type.shape) || std::ranges::any_of(n.map.conditions, never)) {
      return literal(n.fill);
    }
    node::Reindex simpler = n;
    std::vector<NodeId> inputs = node_.inputs;
    if (simplify_map(simpler.map, inputs, 1)) return rebuilt(simpler, inputs);
    if (const auto constant = constant_of(0); constant && n.map.conditions.empty()) {
      return literal(*constant);
    }
    if (is_view(node_)) {
      const Shape& shape = node_.type.shape;
      if (source.type.shape == shape && n.map.indices == axes_of(shape)) return input(0);
      if (const auto* index = source.as<node::Index>()) {
        const Expr value = at_position(index->value, n.map.indices);
        if (is_short({&value, 1})) return builder_.index(value, shape);
      }
      if (const auto changed = source_of_written_view(source)) {
        if (const auto write = write_into_source(node_, *changed, axes_of(shape))) return write;
      }
    }
    if (is_view(source)) {
      simpler.map.indices = at_position(source.as<node::Reindex>()->map.indices, n.map.indices);
      inputs[0] = source.inputs[0];
      if (is_short(simpler.map.indices)) return rebuilt(simpler, inputs);
    }
    return std::nullopt;
  }

  std::optional<Value> operator()(const node::Concat& n) const {
    std::vector<NodeId> parts = node_.inputs;
    std::erase_if(parts, [&](NodeId id) { return builder_.graph()[id].type.shape[n.axis] == 0; });
    if (parts.size() == 1) return builder_.broadcast({&builder_, parts[0]}, node_.type.shape);
    return parts.size() < node_.inputs.size() ? rebuilt(n, parts) : std::nullopt;
  }

  std::optional<Value> operator()(const node::Reduce& n) const {
    const Shape shape = input(0).shape();
    if (is_empty(shape)) return literal(identity(n.op, node_.type.dtype).value_or(0.0));
    // Adding -0 to the identity gives +0, so a float sum of one element is no view.
    const bool changes_zero = n.op == Op::Add && is_float(node_.type.dtype);
    const bool trivial = std::ranges::all_of(n.axes, [&](int axis) { return shape[axis] == 1; });
    const auto term = trivial ? input(0) : changes_zero ? only_term(n.axes) : std::nullopt;
    if (!term) return std::nullopt;
    const Value only = builder_.reshape(*term, node_.type.shape);
    return changes_zero ? builder_.pointwise(Op::Add, {only, builder_.literal(0.0, only.dtype())})
                        : only;
  }

  std::optional<Value> operator()(const node::Scatter& n) const {
    const Node update = input(1).node();
    if (is_empty(update.type.shape)) return input(0);
    node::Scatter simpler = n;
    std::vector<NodeId> inputs = node_.inputs;
    if (simplify_map(simpler.map, inputs, 2)) return rebuilt(simpler, inputs);
    if (n.combine || inputs.size() > 2 || !n.map.conditions.empty()) return std::nullopt;
    if (update.type == node_.type && n.map.indices == axes_of(node_.type.shape)) return input(1);

    if (!is_one_to_one(n.map, update.type.shape)) return std::nullopt;
    return write_into_source(update, inputs[0], n.map.indices);
  }

  std::optional<Value> operator()(const node::Matmul& /*n*/) const {
    return is_empty(input(0).shape()) ? literal(0.0) : std::nullopt;
  }

  std::optional<Value> operator()(const node::Assert& /*n*/) const {
    const auto constant = constant_of(0);
    const bool holds = (constant && to_double(*constant) != 0) || is_empty(input(0).shape());
    return holds ? std::optional(input(0)) : std::nullopt;
  }

  [[nodiscard]] std::optional<Value> literal(Scalar value) const {
    return builder_.literal(value, node_.type.dtype, node_.type.shape);
  }

 private:
  [[nodiscard]] Value input(std::size_t k) const { return {&builder_, node_.inputs[k]}; }

  [[nodiscard]] std::optional<Value> rebuilt(NodeKind kind, std::vector<NodeId> inputs) const {
    return builder_.add({std::move(kind), std::move(inputs), node_.type, node_.origin});
  }

  [[nodiscard]] std::optional<Scalar> constant_of(std::size_t k) const {
    const auto* literal = input(k).node().as<node::Literal>();
    return literal != nullptr ? std::optional(literal->value) : std::nullopt;
  }

  /// Of a sum over where(position == chosen, term, 0), such as the gradient of a class's score.
  [[nodiscard]] std::optional<Value> only_term(const std::vector<int>& axes) const {
    using namespace pattern;
    if (axes.size() != 1 || !is_op(input(0).node(), Op::Where)) return std::nullopt;
    const Expr extent = input(0).size(axes[0]);
    const Expr position = Expr::axis(axes[0], extent);
    const Pattern unchanging = node_if([&](const Node& view) {
      return is_view(view) &&
             std::ranges::none_of(view.as<node::Reindex>()->map.indices,
                                  [&](const Expr& index) { return index.uses(position); });
    });
    NodeId index = kUnbound, target = kUnbound, term = kUnbound, zero = kUnbound;
    const Pattern one_hot =
        op(Op::Where, {op(Op::Eq, {bind(index), bind(target, unchanging)}), bind(term, unchanging),
                       bind(zero, pattern::literal(0))});
    if (!Matcher(builder_.graph()).match(node_.inputs[0], one_hot) || expr_of(index) != position ||
        !provably_le(1, extent))
      return std::nullopt;
    const auto once = [&](NodeId id) { return builder_.slice({&builder_, id}, axes[0], 0, 1); };
    const Value chosen = once(target);
    const Value is_met =
        builder_.pointwise(Op::And, {builder_.pointwise(Op::Le, {builder_.index(0), chosen}),
                                     builder_.pointwise(Op::Lt, {chosen, builder_.index(extent)})});
    return builder_.pointwise(Op::Where, {is_met, once(term), once(zero)});
  }

  /// If `write` goes into a view of a tensor like this node that can change in place, that tensor.
  [[nodiscard]] std::optional<NodeId> source_of_written_view(const Node& write) const {
    using namespace pattern;
    NodeId source = kUnbound;
    const Pattern in_memory = either({kind<node::Input>(), kind<node::Scatter>()});
    const bool matches = write.as<node::Scatter>() &&
                         Matcher(builder_.graph())
                             .match(write.inputs[0], node_if(is_view, {bind(source, in_memory)}));
    return matches && builder_.graph()[source].type == node_.type ? std::optional(source)
                                                                  : std::nullopt;
  }

  /// Writing into a view and the view back into its source is one write into the source. `update`
  /// goes to `place` there, and is the written view, perhaps transposed or reshaped back.
  [[nodiscard]] std::optional<Value> write_into_source(const Node& update, NodeId source,
                                                       const std::vector<Expr>& place) const {
    const Graph& graph = builder_.graph();
    const Node& write = is_view(update) ? graph[update.inputs[0]] : update;
    const auto* inner = write.as<node::Scatter>();
    if (inner == nullptr || numel(write.type.shape) != numel(update.type.shape)) {
      return std::nullopt;
    }
    const Node& view = graph[write.inputs[0]];
    if (!is_view(view) || view.inputs[0] != source) return std::nullopt;
    const std::vector<Expr>& into_source = view.as<node::Reindex>()->map.indices;
    const std::vector<Expr> round_trip =
        is_view(update) ? at_position(into_source, update.as<node::Reindex>()->map.indices)
                        : into_source;
    if (round_trip != place) return std::nullopt;
    node::Scatter direct = *inner;
    direct.map.indices = at_position(into_source, inner->map.indices);
    std::vector<NodeId> inputs = write.inputs;
    inputs[0] = source;
    return rebuilt(direct, inputs);
  }

  /// An int64 value as an expression, if its numbers are too small for folding to overflow.
  [[nodiscard]] std::optional<Expr> expr_of(NodeId id) const {
    const Node& node = builder_.graph()[id];
    if (node.type.dtype != DType::I64) return std::nullopt;
    Expr value;
    if (const auto* index = node.as<node::Index>()) {
      value = index->value;
    } else if (const auto* literal = node.as<node::Literal>()) {
      value = std::get<std::int64_t>(literal->value);
    } else {
      return std::nullopt;
    }
    const auto small = [](std::int64_t number) { return number > INT32_MIN && number < INT32_MAX; };
    const bool fits = small(value.constant_term()) &&
                      std::ranges::all_of(value.terms(), small, &Term::coefficient);
    return fits && is_short({&value, 1}) ? std::optional(value) : std::nullopt;
  }

  /// What an out-of-range float or a large u64 converts to is left to the generated code.
  [[nodiscard]] bool casts_alike_everywhere(Scalar value, DType from) const {
    if (from == DType::U64) return to_double(value) >= 0;
    return !is_float(from) || !is_integer(node_.type.dtype) ||
           (std::abs(to_double(value)) < INT32_MAX && to_double(value) >= 0);
  }

  [[nodiscard]] std::optional<Value> drop_neutral_operand(Op op) const {
    const DType dtype = node_.type.dtype;
    const bool exact = op == Op::Mul || op == Op::And || op == Op::Or ||
                       (op == Op::Add && !is_float(dtype));  // -0 + 0 is +0.
    if (!exact) return std::nullopt;
    for (const int k : {0, 1}) {
      if (constant_of(k) == identity(op, dtype)) return input(1 - k);
    }
    return std::nullopt;
  }

  [[nodiscard]] std::optional<Value> fold_index_arithmetic(Op op) const {
    const auto a = expr_of(node_.inputs[0]);
    const auto b = expr_of(node_.inputs[1]);
    if (!a || !b) return std::nullopt;
    const Shape& shape = node_.type.shape;
    if (op == Op::Add) return builder_.index(*a + *b, shape);
    if (op == Op::Sub) return builder_.index(*a - *b, shape);
    if (op == Op::Mul && (a->is_constant() || b->is_constant())) {
      return builder_.index(*a * *b, shape);
    }
    if (op == Op::Lt || op == Op::Le) {
      const Expr least = op == Op::Lt ? *a + 1 : *a;
      if (provably_le(least, *b)) return literal(std::int64_t{1});
      if (provably_lt(*b, least)) return literal(std::int64_t{0});
    }
    return std::nullopt;
  }

  /// Drops conditions that always hold, and moves index operands that are expressions into the map.
  bool simplify_map(IndexMap& map, std::vector<NodeId>& inputs, std::size_t first_operand) const {
    if (std::erase_if(map.conditions, [](const Expr& c) { return provably_le(0, c); }) > 0) {
      return true;
    }
    for (std::size_t k = first_operand; k < inputs.size(); ++k) {
      const auto value = expr_of(inputs[k]);
      if (!value) continue;
      const auto operand = static_cast<int>(k - first_operand);
      const auto replacement = [&](const Atom& atom) -> std::optional<Expr> {
        if (atom.kind != AtomKind::Value || atom.id < operand) return std::nullopt;
        if (atom.id > operand) return index_operand(atom.id - 1, atom.extent());
        return max(min(*value, atom.extent() - 1), 0);
      };
      for (auto* exprs : {&map.indices, &map.conditions}) {
        for (Expr& expr : *exprs) expr = expr.substitute(replacement);
      }
      inputs.erase(inputs.begin() + static_cast<std::ptrdiff_t>(k));
      return true;
    }
    return false;
  }

  static bool is_one_to_one(const IndexMap& map, const Shape& domain) {
    return std::ranges::all_of(axes_of(domain), [&](const Expr& axis) {
      return axis == 0 || separates(map.indices, axis);
    });
  }

  Builder& builder_;
  const Node& node_;
};

}  // namespace

std::optional<Value> fold(Builder& builder, const Node& node) {
  const Folder folder(builder, node);
  const bool is_given = node.as<node::Input>() || node.as<node::HostResult>();
  if (is_empty(node.type.shape) && !is_given && !node.as<node::Literal>()) {
    return folder.literal(std::int64_t{0});
  }
  return std::visit(folder, node.kind);
}

}  // namespace braze::graph
