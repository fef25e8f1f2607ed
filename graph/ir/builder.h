#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "graph/ir/standard_attention.h"

namespace braze::graph {

class Builder;

/// A node under construction. It is cheap to copy and lives as long as its builder.
struct Value {
  Builder* builder = nullptr;
  NodeId id = -1;

  /// A reference that the next added node may invalidate.
  [[nodiscard]] const Node& node() const;
  [[nodiscard]] DType dtype() const { return node().type.dtype; }
  [[nodiscard]] Shape shape() const { return node().type.shape; }
  [[nodiscard]] int rank() const { return static_cast<int>(node().type.shape.size()); }
  /// The extent of an axis; negative axes count from the end.
  [[nodiscard]] Expr size(int axis) const;
};

/// Makes a graph. Each node is checked, folded and shared with an equal earlier node as it is
/// added, so an operation may return an existing value. Axes are never negative here.
class Builder {
 public:
  /// Declares the next symbol. Symbols are numbered from 0.
  Expr symbol(std::int64_t hint, std::optional<std::int64_t> least = 0);
  [[nodiscard]] std::int64_t hint(const Expr& size) const { return size.evaluate(graph_.hints); }
  /// Names the user's op that the nodes added from now on belong to.
  void set_origin(Origin origin);
  /// The same for an earlier origin, by its position, or -1 for none.
  void resume_origin(int origin) { origin_ = origin; }

  /// `check` gets the extents that broadcasting takes to be equal, though they are spelt
  /// differently.
  void check_broadcasts(std::function<void(const Expr&, const Expr&)> check) {
    check_broadcast_ = std::move(check);
  }

  Value input(TensorType type, Strides strides, bool frozen = false);
  Value literal(Scalar value, DType dtype, Shape shape = {});
  /// `value` may use symbols and axes_of(shape).
  Value index(const Expr& value, Shape shape = {});

  /// Broadcasts the operands against each other. Their dtypes must already agree. On bool, Add
  /// and Maximum mean Or, and Mul and Minimum mean And, here and in reduce, scan and scatter.
  Value pointwise(Op op, std::vector<Value> operands);
  Value cast(Value x, DType dtype);
  Value bitcast(Value x, DType dtype);

  /// `map` is in terms of axes_of(shape). The index operands are broadcast to `shape`; refer to
  /// the k-th as index_operand(k, extent). They are clamped, not checked: see require().
  Value reindex(Value x, Shape shape, IndexMap map, const std::vector<Value>& index_operands = {},
                Scalar fill = std::int64_t{0});
  Value reshape(Value x, Shape shape);
  /// Result axis k is the source's axis order[k].
  Value permute(Value x, std::span<const int> order);
  Value broadcast(Value x, const Shape& shape);
  /// `count` elements along `axis`, all of them in range.
  Value slice(Value x, int axis, const Expr& start, const Expr& count, const Expr& step = 1);
  Value concat(const std::vector<Value>& parts, int axis);

  /// Not for half dtypes: cast first. `op` is one that has an identity().
  Value reduce(Op op, Value x, std::vector<int> axes, bool keep_axes = false);
  Value scan(Op op, Value x, int axis);
  /// `map` is in terms of the update's axes, and index operands are broadcast to its shape.
  Value scatter(Value base, Value update, IndexMap map,
                const std::vector<Value>& index_operands = {},
                std::optional<Op> combine = std::nullopt);
  Value arg_sort(Value x, int axis, const Expr& count, bool descending, bool only_last = false);

  /// Broadcasts the batch axes. Dtypes other than float32 and float64 become a sum of products,
  /// except for 8-bit integers `to_int32`.
  Value matmul(Value a, Value b, bool to_int32 = false);
  /// What Matmul computes, from a Mul and a Reduce. The batch shapes are equal.
  Value sum_of_products(Value a, Value b);
  /// `shape` is the result's.
  Value conv(Value image, Value weight, node::Conv settings, Shape shape);
  /// Broadcasts the mask.
  Value attention(std::vector<Value> inputs, const StandardAttention& settings);
  Value side_result(Value call, int index);
  /// The results of a Cond, a While or a For.
  std::vector<Value> control_flow(NodeKind kind, const std::vector<Value>& inputs);
  /// Adds a copy of the subgraph's nodes, and gives its outputs.
  std::vector<Value> splice(const Graph& subgraph, std::span<const Value> inputs);

  /// Makes the call fail, before any input is changed, unless all of `condition` is true.
  void require(Value condition, ErrorKind kind, std::string message);
  Value host_call(node::HostCall call, const std::vector<Value>& arguments);
  Value host_result(Value call, int index, TensorType type, Strides strides);

  void output(Value value, Strides strides);
  void update(Value input, Value value);

  /// Adds any node whose inputs are in this graph, for passes and the parser.
  Value add(Node node);
  Value add(NodeKind kind, const std::vector<Value>& inputs, TensorType type);
  [[nodiscard]] const Graph& graph() const { return graph_; }
  Graph finish() && { return std::move(graph_); }

 private:
  Graph graph_;
  int origin_ = -1;
  std::unordered_map<std::string, NodeId> known_;
  std::function<void(const Expr&, const Expr&)> check_broadcast_;
};

inline const Node& Value::node() const { return builder->graph()[id]; }

/// The k-th index operand of a reindex or scatter, clamped to [0, extent).
inline Expr index_operand(int k, const Expr& extent) {
  return Expr::variable(AtomKind::Value, k, extent);
}

/// With its last two axes exchanged, if it has two.
Value transposed(Value x);

/// The first value on the way back from `x` that is no view.
Value behind_views(Value x);

/// The shape that both broadcast to. Where neither extent is the constant 1 they must be equal at
/// run time, which is the caller's promise.
Shape broadcast_shapes(const Shape& a, const Shape& b);

/// A simpler value that equals `node` bit for bit, added to `builder`, if there is one.
std::optional<Value> fold(Builder& builder, const Node& node);

}  // namespace braze::graph
