#include "codegen_gpu/emit/gemm_tiles.h"
#include "codegen_gpu/passes/passes.h"
#include "graph/ir/conv_terms.h"
#include "graph/passes/narrowing.h"
#include "graph/passes/rewriting.h"

namespace braze::codegen_gpu {
namespace {

constexpr int kThin = 4;

/// By node: whether all that uses its values has them rounded to a half dtype first.
std::vector<bool> only_used_rounded(const Graph& graph) {
  std::vector<bool> rounded(graph.nodes.size(), true);
  for (const NodeId id : results_of(graph)) rounded[id] = false;
  for (std::size_t id = rounded.size(); id-- > 0;) {
    const Node& node = graph.nodes[id];
    if (node.as<node::SideResult>()) continue;
    if (is_op(node, Op::Cast) ? is_half(node.type.dtype) : is_view(node) && rounded[id]) continue;
    for (const NodeId input : node.inputs) rounded[input] = false;
  }
  return rounded;
}

std::optional<Value> with_narrow_operands(const Site& site, std::size_t operands) {
  Node node = site.node;
  std::optional<DType> dtype;
  for (std::size_t k = 0; k < node.inputs.size(); ++k) {
    const auto operand = k < operands ? before_cast(site.input(k), is_half) : site.input(k);
    if (!operand || (k < operands && dtype.value_or(operand->dtype()) != operand->dtype()))
      return std::nullopt;
    if (k == 0) dtype = operand->dtype();
    node.inputs[k] = operand->id;
  }
  if (is_gemm(node.kind)) node.kind = with_weight_format(node.kind, plain_format(dtype.value()));
  if (node.as<node::GroupedMatmul>()) node.kind = node::GroupedMatmul{plain_format(dtype.value())};
  return site.builder.add(std::move(node));
}

/// A left operand that may be rounded to 8 bits may as well have the 8 of bfloat16.
std::optional<Value> for_matrix_cores(const Site& site, node::QuantizedMatmul settings) {
  if (!settings.rounds_left || is_row_by_row(settings, site.input(0).size(0))) return std::nullopt;
  Builder& builder = site.builder;
  std::vector inputs{
      builder.cast(builder.pointwise(Op::Mul, {site.input(0), site.input(3)}), DType::BF16),
      site.input(1), site.input(2)};
  if (settings.is_grouped) inputs.push_back(site.input(4));
  settings.rounds_left = false;
  return builder.add(settings, inputs, site.node.type);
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
  matmul.kind = node::Matmul{WeightFormat::Int8};
  matmul.inputs = {before_cast(left, is_half).value_or(left).id, weights->stored.id};
  const Value sums = is_thin(left, right)
                         ? builder.sum_of_products(left, builder.cast(weights->stored, DType::F32))
                         : builder.add(std::move(matmul));
  if (!weights->scale) return sums;
  return builder.pointwise(Op::Mul, {sums, builder.cast(compacted(*weights->scale), DType::F32)});
}

}  // namespace

Graph rewrite_gemms(Graph graph) {
  using namespace pattern;
  const std::vector<bool> rounded = only_used_rounded(graph);
  const Pattern root = node_if([](const Node& node) {
    return attention_settings(node.kind) != nullptr || is_any_gemm(node.kind);
  });
  return rewrite(std::move(graph), root, [&](const Site& site) -> std::optional<Value> {
    const auto& [matcher, id, node, builder, copies] = site;
    // Attention on half operands also rounds its weights, which a float32 result would show.
    if (attention_settings(node.kind) != nullptr) {
      const std::size_t matrices =
          as_standard_attention(node.kind).value_or(StandardAttention{}).matrices();
      return rounded[id] ? with_narrow_operands(site, matrices) : std::nullopt;
    }
    if (const auto* settings = node.as<node::QuantizedMatmul>())
      return for_matrix_cores(site, *settings);
    if (node.as<node::GroupedMatmul>()) return with_narrow_operands(site, 2);
    const auto* conv = node.as<node::Conv>();
    const Value left = site.input(0);
    const Value right = site.input(1);
    if (node.type.dtype == DType::I32 && node.inputs.size() == 2 && (!conv || conv->fill == 0)) {
      const Value a = builder.cast(left, DType::I32), b = builder.cast(right, DType::I32);
      return conv != nullptr ? conv_as_reduction(*conv, a, b, node.type.shape)
                             : builder.matmul(a, b);
    }
    if (node.type.dtype == DType::F64) {
      return conv != nullptr ? conv_as_reduction(*conv, left, right, node.type.shape)
                             : builder.sum_of_products(left, right);
    }
    if (node.type.dtype != DType::F32 || weight_format(node.kind) != plain_format(left.dtype()))
      fail(ErrorKind::Unsupported, "only the CPU has kernels for these narrow operands");
    if (left.dtype() != DType::F32) return std::nullopt;
    if (conv != nullptr) {
      if (provably_le(ConvTerms(*conv, left.shape(), right.shape()).filters(), kThin))
        return conv_as_reduction(*conv, left, right, node.type.shape);
    } else if (const auto quantized = with_int8_weights(node, left, right)) {
      return quantized;
    } else if (is_thin(left, right)) {
      return builder.sum_of_products(left, right);
    }
    return with_narrow_operands(site, 2);
  });
}

}  // namespace braze::codegen_gpu
