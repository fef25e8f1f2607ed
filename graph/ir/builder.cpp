#include "graph/ir/builder.h"

#include <algorithm>

#include "graph/ir/printer.h"
#include "graph/ir/verifier.h"

namespace braze::graph {
namespace {

Op for_dtype(Op op, DType dtype) {
  if (dtype != DType::Bool) return op;
  if (op == Op::Add || op == Op::Maximum) return Op::Or;
  return op == Op::Mul || op == Op::Minimum ? Op::And : op;
}

Shape with_matrix(Shape batch, const Expr& rows, const Expr& columns) {
  batch.push_back(rows);
  batch.push_back(columns);
  return batch;
}

}  // namespace

Expr Value::size(int axis) const { return node().type.shape.at(axis < 0 ? axis + rank() : axis); }

Value transposed(Value x) {
  if (x.rank() < 2) return x;
  std::vector<int> order = axis_range(0, x.rank());
  std::swap(order[x.rank() - 2], order.back());
  return x.builder->permute(x, order);
}

Value behind_views(Value x) {
  while (is_view(x.node())) x.id = x.node().inputs[0];
  return x;
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return broadcast_shapes(b, a);
  Shape result = a;
  auto extent = result.rbegin();
  for (auto other = b.rbegin(); other != b.rend(); ++other, ++extent) {
    if (*extent == 1 || (*other != 1 && other->is_constant() && !extent->is_constant())) {
      *extent = *other;
    }
  }
  return result;
}

Expr Builder::symbol(std::int64_t hint, std::optional<std::int64_t> least) {
  graph_.hints.push_back(hint);
  graph_.lower_bounds.push_back(least);
  return Expr::symbol(static_cast<int>(graph_.hints.size()) - 1, least);
}

void Builder::set_origin(Origin origin) {
  origin_ = static_cast<int>(graph_.origins.size());
  graph_.origins.push_back(std::move(origin));
}

Value Builder::add(Node node) {
  const auto id = static_cast<NodeId>(graph_.nodes.size());
  verify(graph_, node, id);
  if (const auto simpler = fold(*this, node)) return *simpler;
  const auto [entry, is_new] =
      known_.try_emplace(to_string(node), static_cast<NodeId>(graph_.nodes.size()));
  if (is_new) {
    if (node.as<node::Input>() != nullptr) graph_.inputs.push_back(entry->second);
    graph_.nodes.push_back(std::move(node));
  }
  return {this, entry->second};
}

Value Builder::add(NodeKind kind, const std::vector<Value>& inputs, TensorType type) {
  Node node{std::move(kind), {}, std::move(type), origin_};
  for (const Value& input : inputs) node.inputs.push_back(input.id);
  return add(std::move(node));
}

Value Builder::input(TensorType type, Strides strides, bool frozen) {
  const auto index = static_cast<int>(graph_.inputs.size());
  return add(node::Input{index, std::move(strides), frozen}, {}, std::move(type));
}

Value Builder::literal(Scalar value, DType dtype, Shape shape) {
  return add(node::Literal{convert(value, dtype)}, {}, {dtype, std::move(shape)});
}

Value Builder::index(const Expr& value, Shape shape) {
  return add(node::Index{value}, {}, {DType::I64, std::move(shape)});
}

Value Builder::pointwise(Op op, std::vector<Value> operands) {
  ensure(!operands.empty(), "{} needs operands", op_info(op).name);
  Shape shape;
  for (const Value& operand : operands) shape = broadcast_shapes(shape, operand.shape());
  for (Value& operand : operands) operand = broadcast(operand, shape);
  const DType dtype = operands.back().dtype();
  const bool compares = op_info(op).result == OpInfo::Result::Bool;
  return add(node::Pointwise{for_dtype(op, dtype)}, operands,
             {compares ? DType::Bool : dtype, std::move(shape)});
}

Value Builder::cast(Value x, DType dtype) {
  if (x.dtype() == dtype) return x;
  if (dtype == DType::Bool) return pointwise(Op::Ne, {x, literal(std::int64_t{0}, x.dtype())});
  return add(node::Pointwise{Op::Cast}, {x}, {dtype, x.shape()});
}

Value Builder::bitcast(Value x, DType dtype) {
  if (dtype == DType::Bool) return cast(bitcast(x, DType::U8), dtype);
  return add(node::Pointwise{Op::Bitcast}, {x}, {dtype, x.shape()});
}

Value Builder::reindex(Value x, Shape shape, IndexMap map, const std::vector<Value>& index_operands,
                       Scalar fill) {
  std::vector<Value> inputs{x};
  for (const Value& operand : index_operands) inputs.push_back(broadcast(operand, shape));
  return add(node::Reindex{std::move(map), convert(fill, x.dtype())}, inputs,
             {x.dtype(), std::move(shape)});
}

Value Builder::reshape(Value x, Shape shape) {
  const Shape from = x.shape();
  if (from == shape) return x;
  // Axes that stay as they are map directly, which needs no proof about symbolic extents.
  const auto leading = std::ranges::mismatch(from, shape).in1 - from.begin();
  const auto trailing =
      std::mismatch(from.rbegin(), from.rend() - leading, shape.rbegin(), shape.rend() - leading)
          .first -
      from.rbegin();
  const auto middle = [&](const std::vector<Expr>& list) {
    return std::span(list.begin() + leading, list.end() - trailing);
  };
  std::vector<Expr> indices = axes_of(shape);
  const Expr flat = linear_offset(middle(indices), row_major_strides(middle(shape)));
  const std::vector<Expr> coordinates = unflatten(flat, middle(from));
  const auto gap = indices.erase(indices.begin() + leading, indices.end() - trailing);
  indices.insert(gap, coordinates.begin(), coordinates.end());
  return reindex(x, std::move(shape), {std::move(indices)});
}

Value Builder::permute(Value x, std::span<const int> order) {
  Shape shape;
  std::vector<Expr> indices(x.rank());
  for (const int axis : order) {
    indices.at(axis) = Expr::axis(static_cast<int>(shape.size()), x.size(axis));
    shape.push_back(x.size(axis));
  }
  return reindex(x, std::move(shape), {std::move(indices)});
}

Value Builder::broadcast(Value x, const Shape& shape) {
  const Shape from = x.shape();
  if (from == shape) return x;
  const int added = static_cast<int>(shape.size()) - x.rank();
  std::vector<Expr> indices;
  for (int k = 0; k < x.rank(); ++k) {
    if (check_broadcast_ && added >= 0 && from[k] != 1 && from[k] != shape[added + k])
      check_broadcast_(from[k], shape[added + k]);
    const bool fits = added >= 0 && (from[k] == 1 || from[k] == shape[added + k] ||
                                     !(from[k] - shape[added + k]).is_constant());
    if (!fits) {
      fail(ErrorKind::Internal, "cannot broadcast {} to {}", to_string(from), to_string(shape));
    }
    indices.push_back(from[k] == 1 ? Expr() : Expr::axis(added + k, shape[added + k]));
  }
  return reindex(x, shape, {std::move(indices)});
}

Value Builder::slice(Value x, int axis, const Expr& start, const Expr& count, const Expr& step) {
  Shape shape = x.shape();
  shape.at(axis) = count;
  std::vector<Expr> indices = axes_of(shape);
  indices[axis] = start + indices[axis] * step;
  return reindex(x, std::move(shape), {std::move(indices)});
}

Value Builder::concat(const std::vector<Value>& parts, int axis) {
  Shape shape = parts.at(0).shape();
  shape.at(axis) = 0;
  for (const Value& part : parts) shape[axis] += part.size(axis);
  return add(node::Concat{axis}, parts, {parts[0].dtype(), std::move(shape)});
}

Value Builder::reduce(Op op, Value x, std::vector<int> axes, bool keep_axes) {
  std::ranges::sort(axes);
  Shape shape;
  Shape kept = x.shape();
  std::vector<Expr> indices;
  for (int k = 0; k < x.rank(); ++k) {
    if (std::ranges::binary_search(axes, k)) {
      kept[k] = 1;
    } else {
      shape.push_back(kept[k]);
      indices.push_back(Expr::axis(k, kept[k]));
    }
  }
  const Value result = add(node::Reduce{for_dtype(op, x.dtype()), std::move(axes)}, {x},
                           {x.dtype(), std::move(shape)});
  return keep_axes ? reindex(result, std::move(kept), {std::move(indices)}) : result;
}

Value Builder::scan(Op op, Value x, int axis) {
  return add(node::Scan{for_dtype(op, x.dtype()), axis}, {x}, x.node().type);
}

Value Builder::scatter(Value base, Value update, IndexMap map,
                       const std::vector<Value>& index_operands, std::optional<Op> combine) {
  std::vector<Value> inputs{base, update};
  for (const Value& operand : index_operands) inputs.push_back(broadcast(operand, update.shape()));
  if (combine) combine = for_dtype(*combine, base.dtype());
  return add(node::Scatter{std::move(map), combine}, inputs, base.node().type);
}

Value Builder::arg_sort(Value x, int axis, const Expr& count, bool descending, bool only_last) {
  Shape shape = x.shape();
  shape.at(axis) = count;
  return add(node::ArgSort{axis, descending, only_last}, {x}, {DType::I64, std::move(shape)});
}

Value Builder::matmul(Value a, Value b, bool to_int32) {
  ensure(a.rank() >= 2 && b.rank() >= 2, "a matrix has two axes");
  const auto batch_of = [](Value x) {
    const Shape shape = x.shape();
    return Shape(shape.begin(), shape.end() - 2);
  };
  const Shape batch = broadcast_shapes(batch_of(a), batch_of(b));
  const Expr depth = a.size(-1);
  const Shape shape = with_matrix(batch, a.size(-2), b.size(-1));
  a = broadcast(a, with_matrix(batch, a.size(-2), depth));
  b = broadcast(b, with_matrix(batch, depth, b.size(-1)));
  if (is_byte(a.dtype()) && to_int32) return add(node::Matmul{}, {a, b}, {DType::I32, shape});
  if (a.dtype() != DType::F32 && a.dtype() != DType::F64) return sum_of_products(a, b);
  return add(node::Matmul{}, {a, b}, {a.dtype(), shape});
}

Value Builder::sum_of_products(Value a, Value b) {
  Shape products = a.shape();
  products.insert(products.end() - 1, b.size(-1));
  const std::vector<Expr> axes = axes_of(products);
  const int rows = a.rank() - 2;
  const Shape outer(axes.begin(), axes.begin() + rows);
  a = reindex(a, products, {with_matrix(outer, axes[rows], axes[rows + 2])});
  b = reindex(b, products, {with_matrix(outer, axes[rows + 2], axes[rows + 1])});
  return reduce(Op::Add, pointwise(Op::Mul, {a, b}), {rows + 2});
}

Value Builder::conv(Value image, Value weight, node::Conv settings, Shape shape) {
  settings.output_padding.resize(settings.stride.size());
  const DType dtype = image.dtype() == DType::F64 ? DType::F64 : DType::F32;
  return add(std::move(settings), {image, weight}, {dtype, std::move(shape)});
}

Value Builder::attention(std::vector<Value> inputs, const StandardAttention& settings) {
  Shape shape = inputs[0].shape();
  if (const auto mask = settings.mask_among(inputs.size())) {
    inputs[*mask] = broadcast(inputs[*mask], {shape[0], shape[1], shape[2], inputs[1].size(2)});
  }
  if (!settings.gradient) shape.back() = inputs[2].size(3);
  std::vector<TensorType> types;
  for (const Value input : inputs) types.push_back(input.node().type);
  return add(settings.to_node(types), inputs, {compute_dtype(inputs[0].dtype()), shape});
}

Value Builder::side_result(Value call, int index) {
  return add(node::SideResult{index}, {call}, result_types(graph_, call.node()).at(index));
}

std::vector<Value> Builder::control_flow(NodeKind kind, const std::vector<Value>& inputs) {
  const Value call = add(std::move(kind), inputs, {DType::Bool, {}});
  std::vector<Value> results(result_types(graph_, call.node()).size() - 1);
  for (int k = 0; k < std::ssize(results); ++k) results[k] = side_result(call, k + 1);
  return results;
}

std::vector<Value> Builder::splice(const Graph& subgraph, std::span<const Value> inputs) {
  std::vector<Value> copies;
  for (const Node& node : subgraph.nodes) {
    std::vector<Value> operands;
    for (const NodeId id : node.inputs) operands.push_back(copies[id]);
    const auto* input = node.as<node::Input>();
    copies.push_back(input != nullptr ? broadcast(inputs[input->index], node.type.shape)
                                      : add(node.kind, operands, node.type));
  }
  std::vector<Value> outputs;
  for (const Output& output : subgraph.outputs) outputs.push_back(copies[output.value]);
  return outputs;
}

void Builder::require(Value condition, ErrorKind kind, std::string message) {
  add(node::Assert{kind, std::move(message)}, {condition}, {DType::Bool, {}});
}

Value Builder::host_call(node::HostCall call, const std::vector<Value>& arguments) {
  return add(std::move(call), arguments, {DType::Bool, {}});
}

Value Builder::host_result(Value call, int index, TensorType type, Strides strides) {
  return add(node::HostResult{index, std::move(strides)}, {call}, std::move(type));
}

void Builder::output(Value value, Strides strides) {
  graph_.outputs.push_back({value.id, std::move(strides)});
}

void Builder::update(Value input, Value value) {
  graph_.updates.push_back({input.id, broadcast(value, input.shape()).id});
}

}  // namespace braze::graph
