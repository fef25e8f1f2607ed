#include "codegen_gpu/passes/gemm_rewrites.h"

#include "graph/ir/conv_terms.h"
#include "graph/passes/narrowing.h"
#include "graph/passes/rewriting.h"

namespace braze::codegen_gpu {
namespace {

constexpr int kThin = 4;

bool is_cast(const Node& node) {
  return node.as<node::Pointwise>() && node.as<node::Pointwise>()->op == Op::Cast;
}

/// By node: whether all that uses its values has them rounded to a half dtype first.
std::vector<bool> only_used_rounded(const Graph& graph) {
  std::vector<bool> rounded(graph.nodes.size(), true);
  for (const Output& output : graph.outputs) rounded[output.value] = false;
  for (const Update& update : graph.updates) rounded[update.value] = false;
  for (std::size_t id = rounded.size(); id-- > 0;) {
    const Node& node = graph.nodes[id];
    if (node.as<node::SideResult>()) continue;
    if (is_cast(node) ? is_half(node.type.dtype) : is_view(node) && rounded[id]) continue;
    for (const NodeId input : node.inputs) rounded[input] = false;
  }
  return rounded;
}

std::optional<Value> with_narrow_operands(Node node, std::size_t operands,
                                          std::span<const Value> copies) {
  Builder& builder = *copies[0].builder;
  for (NodeId& input : node.inputs) input = copies[input].id;
  for (std::size_t k = 0; k < operands; ++k) {
    const auto operand = before_cast({&builder, node.inputs[k]}, is_half);
    if (!operand || (k > 0 && operand->dtype() != builder.graph()[node.inputs[0]].type.dtype))
      return std::nullopt;
    node.inputs[k] = operand->id;
  }
  return builder.add(std::move(node));
}

bool is_thin(Value left, Value right) {
  return provably_le(left.size(-2), kThin) || provably_le(right.size(-1), kThin);
}

/// A matmul that reads its weights as int8, and scales its result instead.
std::optional<Value> with_int8_weights(Node matmul, Value left, Value right) {
  const std::optional<Quantized> weights = as_quantized(right);
  if (!weights || weights->zero || weights->stored.dtype() != DType::I8 ||
      !weights->is_uniform_along(right.rank() - 2)) {
    return std::nullopt;
  }
  Builder& builder = *left.builder;
  matmul.inputs = {before_cast(left, is_half).value_or(left).id, weights->stored.id};
  const Value sums = is_thin(left, right)
                         ? builder.sum_of_products(left, builder.cast(weights->stored, DType::F32))
                         : builder.add(std::move(matmul));
  if (!weights->scale) return sums;
  return builder.pointwise(Op::Mul, {sums, builder.cast(compacted(*weights->scale), DType::F32)});
}

Value conv_as_reduction(const ConvTerms& conv, Value image, Value weight, const Shape& result) {
  Builder& builder = *image.builder;
  Shape shape = result;
  shape.insert(shape.end(), conv.terms().begin(), conv.terms().end());
  const std::vector<Expr> axes = axes_of(shape);
  const std::span term = std::span(axes).subspan(result.size());
  std::vector<Expr> place(axes.begin(), axes.begin() + std::ssize(result));
  place.erase(place.begin() + 1);
  const Expr group = floor_div(axes[1], conv.filters());
  const Value products = builder.pointwise(
      Op::Mul,
      {builder.reindex(image, shape, conv.in_image(group, place, term)),
       builder.reindex(weight, shape, conv.in_weight(group, mod(axes[1], conv.filters()), term))});
  return builder.reduce(Op::Add, products,
                        axis_range(static_cast<int>(result.size()), products.rank()));
}

}  // namespace

Graph rewrite_gemms(const Graph& graph) {
  const std::vector<bool> rounded = only_used_rounded(graph);
  return rewritten(graph, [&](NodeId id, std::span<const Value> copies) -> std::optional<Value> {
    const Node& node = graph[id];
    // Attention on half operands also rounds its weights, which a float32 result would show.
    if (const auto* attention = node.as<node::Attention>(); attention != nullptr && rounded[id])
      return with_narrow_operands(node, attention->matrices(), copies);
    const auto* settings = node.as<node::Conv>();
    if (settings == nullptr && !node.as<node::Matmul>()) return std::nullopt;
    const Value left = copies[node.inputs[0]];
    const Value right = copies[node.inputs[1]];
    if (node.type.dtype == DType::I32 && settings == nullptr && node.inputs.size() == 2) {
      Builder& builder = *left.builder;
      return builder.matmul(builder.cast(left, DType::I32), builder.cast(right, DType::I32));
    }
    if (left.dtype() != right.dtype() || node.type.dtype != DType::F32 ||
        (settings != nullptr ? settings->rounds_right : node.as<node::Matmul>()->rounds_right)) {
      fail(ErrorKind::Unsupported, "only the CPU has kernels for these narrow operands");
    }
    if (left.dtype() != DType::F32) return std::nullopt;
    if (settings != nullptr) {
      const ConvTerms conv(*settings, left.shape(), right.shape());
      if (provably_le(conv.filters(), kThin))
        return conv_as_reduction(conv, left, right, node.type.shape);
    } else if (const auto quantized = with_int8_weights(node, left, right)) {
      return quantized;
    } else if (is_thin(left, right)) {
      return left.builder->sum_of_products(left, right);
    }
    return with_narrow_operands(node, 2, copies);
  });
}

}  // namespace braze::codegen_gpu
