#include <algorithm>

#include "codegen_cpu/library/gemm/problem.h"
#include "codegen_cpu/passes/passes.h"
#include "graph/ir/conv_terms.h"
#include "graph/ir/packed_weights.h"
#include "graph/passes/frozen_nodes.h"
#include "graph/passes/narrowing.h"
#include "graph/passes/rewriting.h"

namespace braze::codegen_cpu {
namespace {

/// Up to here, no sum of products of 9-bit differences overflows.
constexpr std::int64_t kDeepestIntegerSum = 1 << 15;
/// With more pixels, Winograd gains more than narrow filters do.
constexpr std::int64_t kFewPixels = 128;

bool is_float32(DType dtype) { return dtype == DType::F32; }

/// One Matmul or Conv.
class Narrower {
 public:
  Narrower(const Site& site, Isa isa, bool has_frozen_right)
      : site_(site), isa_(isa), has_frozen_right_(has_frozen_right) {}

  std::optional<Value> run() {
    if (!has_kernel()) return is_exact() ? std::optional(as_wide_sum()) : std::nullopt;
    if (const auto right = quantized(1, summed_in_right())) {
      if (auto exact = with_integers(right->stored_as(DType::I8))) return exact;
      if (conv() == nullptr) return with_quantized_weights(right->stored_as(DType::I8));
    }
    if (auto packed = with_packed_weights()) return packed;
    return with_half_weights();
  }

 private:
  [[nodiscard]] const node::Conv* conv() const { return node_.as<node::Conv>(); }
  [[nodiscard]] Value input(int k) const { return site_.input(k); }
  [[nodiscard]] int rank() const { return static_cast<int>(node_.type.shape.size()); }
  [[nodiscard]] bool is_exact() const { return node_.type.dtype == DType::I32; }
  [[nodiscard]] const Expr& columns() const { return node_.type.shape[conv() ? 1 : rank() - 1]; }
  [[nodiscard]] Expr depth() const {
    const Shape right = input(1).shape();
    return conv() ? numel(std::span(right).subspan(1)) : right[rank() - 2];
  }
  [[nodiscard]] std::int64_t rows() const {
    return builder_.hint(numel(node_.type.shape)) /
           std::max<std::int64_t>(builder_.hint(columns()), 1);
  }
  [[nodiscard]] std::vector<int> summed_in_right() const {
    return conv() ? axis_range(1, rank()) : std::vector{rank() - 2};
  }
  [[nodiscard]] Value apply(Op op, Value a, Value b) const {
    return builder_.pointwise(op, {a, b});
  }

  [[nodiscard]] bool has_kernel() const {
    const Shape right = input(1).shape();
    return conv() ? has_conv_kernel(*conv(), right, isa_) && !is_depthwise(*conv(), right)
                  : provably_le(1, depth());
  }

  [[nodiscard]] Value as_wide_sum() const {
    const Value left = builder_.cast(input(0), DType::I32),
                right = builder_.cast(input(1), DType::I32);
    return conv() ? conv_as_reduction(*conv(), left, right, node_.type.shape)
                  : builder_.matmul(left, right);
  }

  [[nodiscard]] std::optional<Quantized> quantized(int k, const std::vector<int>& summed) const {
    const auto found = as_quantized(input(k));
    const auto is_uniform = [&](int axis) { return found->is_uniform_along(axis); };
    return found && std::ranges::all_of(summed, is_uniform) ? found : std::nullopt;
  }

  [[nodiscard]] Value with_inputs(Node node, WeightFormat format,
                                  const std::vector<Value>& inputs) const {
    node.kind = with_weight_format(std::move(node.kind), format);
    node.inputs.clear();
    for (const Value value : inputs) node.inputs.push_back(value.id);
    return builder_.add(std::move(node));
  }

  /// Something with a value for each column of the right operand, as the result needs it.
  [[nodiscard]] Value by_column(Value x, DType dtype) const {
    x = builder_.cast(compacted(x), dtype);
    std::vector<int> order = axis_range(0, rank());
    if (conv() != nullptr) std::swap(order[0], order[1]);
    return builder_.permute(x, order);
  }

  [[nodiscard]] Value scaled(Value sums, const Quantized& right) const {
    return right.scale ? apply(Op::Mul, sums, by_column(*right.scale, DType::F32)) : sums;
  }

  /// The kernel takes off the right operand's zero. The left's is taken off the sums.
  [[nodiscard]] std::optional<Value> with_integers(const Quantized& right) const {
    auto left = quantized(0, axis_range(conv() ? 1 : rank() - 1, rank()));
    if (!left || !(is_exact() || provably_le(depth(), kDeepestIntegerSum))) return std::nullopt;
    left = left->stored_as(DType::U8);
    Node exact = node_;
    exact.type.dtype = DType::I32;
    if (auto* settings = std::get_if<node::Conv>(&exact.kind); settings != nullptr && left->zero) {
      const double fill = constant_of(left->zero->node()).value_or(-1);
      if (fill < 0 || fill > UINT8_MAX) return std::nullopt;
      settings->fill = static_cast<int>(fill);
    }
    std::vector<Value> inputs{left->stored, right.stored};
    Value weights = builder_.cast(compacted(right.stored, conv() ? rank() : 2), DType::I32);
    if (right.zero) {
      const Value zeros = builder_.cast(compacted(*right.zero), DType::I32);
      const Expr count = numel(zeros.shape());
      if (count != zeros.size(conv() ? 0 : -1)) return std::nullopt;
      inputs.push_back(builder_.broadcast(builder_.reshape(zeros, {count}), {columns()}));
      weights = apply(Op::Sub, weights, zeros);
    }
    Value sums = with_inputs(exact, WeightFormat::Int8, inputs);
    if (left->zero) {
      const Value totals = builder_.reduce(Op::Add, weights, summed_in_right(), true);
      const Value zeros = builder_.cast(compacted(*left->zero), DType::I32);
      sums = apply(Op::Sub, sums, apply(Op::Mul, zeros, by_column(totals, DType::I32)));
    }
    sums = scaled(builder_.cast(sums, node_.type.dtype), right);
    if (!left->scale) return sums;
    return apply(Op::Mul, sums, builder_.cast(compacted(*left->scale), DType::F32));
  }

  [[nodiscard]] Value with_quantized_weights(const Quantized& right) const {
    if (is_exact()) return as_wide_sum();
    const Value sums = with_inputs(node_, WeightFormat::Int8, {input(0), right.stored});
    if (!right.zero) return scaled(sums, right);
    const Value zeros = by_column(*right.zero, DType::F32);
    const Value totals = builder_.reduce(Op::Add, input(0), {rank() - 1}, true);
    // A zero of 0 must not make NaN of an infinite total.
    const Value is_plain = apply(Op::Eq, zeros, builder_.literal(0.0, DType::F32));
    const Value shifted = apply(Op::Sub, sums, apply(Op::Mul, totals, zeros));
    return scaled(builder_.pointwise(Op::Where, {is_plain, sums, shifted}), right);
  }

  /// Frozen weights whose scales change from group to group are packed once.
  [[nodiscard]] std::optional<Value> with_packed_weights() const {
    const auto found = has_frozen_right_ && rank() == 2 && !is_exact() && columns() != 0
                           ? as_quantized(input(1))
                           : std::nullopt;
    const std::int64_t group = found && found->scale ? found->group_along(0) : 0;
    if (group == 0 || group % kSmallestGroup != 0) return std::nullopt;
    const Quantized right = found.value().stored_as(DType::I8);
    const auto by_row = [&](Value x, std::int64_t step, DType dtype) {
      const Shape shape{1, columns(), floor_div(depth(), step)};
      const std::vector<Expr> at = axes_of(shape);
      return builder_.cast(builder_.reindex(x, shape, {{at[2] * step, at[1]}}), dtype);
    };
    const Value codes = apply(Op::Add, by_row(right.stored, 1, DType::I32),
                              builder_.literal(std::int64_t{128}, DType::I32));
    const Value scales = by_row(right.scale.value(), group, DType::F32);
    std::optional<Value> offsets;
    if (right.zero)
      offsets = builder_.pointwise(
          Op::Neg, {apply(Op::Mul, by_row(*right.zero, group, DType::F32), scales)});
    return PackedWeights::pack(8, codes, scales, DType::F32, offsets).matmul(input(0), columns());
  }

  /// Whether the processor has faster instructions for two operands of this 16-bit dtype.
  [[nodiscard]] bool multiplies_halves(Value right) const {
    return rows() > GemmKernel::kMostStreamingRows && fits_tiles(right.dtype(), isa_);
  }

  /// Under autocast, a narrow copy of the weights would be written on each call.
  [[nodiscard]] Value with_weights(Value left, Value right) const {
    const auto unrounded = before_cast(right, is_float32);
    if (!unrounded || right.dtype() != DType::BF16 || has_frozen_right_ ||
        !behind_views(*unrounded).node().as<node::Input>())
      return with_inputs(node_, plain_format(right.dtype()), {left, right});
    return with_inputs(node_, WeightFormat::RoundedF32, {left, *unrounded});
  }

  [[nodiscard]] std::optional<Value> with_half_weights() const {
    const auto right = before_cast(input(1), is_half);
    if (!right) return std::nullopt;
    const auto left = before_cast(input(0), is_half);
    if (left && left->dtype() == right->dtype() && multiplies_halves(*right)) {
      // Larger filters are copied to channels-last anyway.
      if (conv() == nullptr || depth() == right->size(1)) return with_weights(*left, *right);
      return with_inputs(node_, plain_format(right->dtype()), {*left, *right});
    }
    // Frozen filters are widened and packed once.
    if (conv() && (has_frozen_right_ || (depth() != right->size(1) && rows() >= kFewPixels)))
      return std::nullopt;
    return with_weights(input(0), *right);
  }

  const Site& site_;
  const Node& node_ = site_.node;
  Builder& builder_ = site_.builder;
  Isa isa_;

  bool has_frozen_right_;
};

std::optional<Value> narrow_weight_gradient(const Site& site, Isa isa) {
  Node node = site.node;
  node::Conv& settings = std::get<node::ConvWeightGradient>(node.kind).conv;
  const auto image = before_cast(site.input(0), is_half);
  const auto gradient = before_cast(site.input(1), is_half);
  if (node.type.dtype != DType::F32 || !image || !gradient || image->dtype() != gradient->dtype() ||
      !fits_tiles(image->dtype(), isa) || is_depthwise(settings, node.type.shape))
    return std::nullopt;
  settings.weights = plain_format(image->dtype());
  node.inputs = {image->id, gradient->id};
  return site.builder.add(std::move(node));
}

std::optional<Value> narrow_grouped_matmul(const Site& site) {
  const auto right = before_cast(site.input(1), is_half);
  if (!right) return std::nullopt;
  return site.builder.add(node::GroupedMatmul{plain_format(right->dtype())},
                          {site.input(0), *right, site.input(2)}, site.node.type);
}

}  // namespace

Graph narrow_gemms(Graph graph, Isa isa) {
  const auto is_narrow = [](const Node& node) {
    return is_byte(node.type.dtype) || is_half(node.type.dtype);
  };
  if (std::ranges::none_of(graph.nodes, is_narrow)) return graph;
  graph = rewrite(std::move(graph), pattern::kind<node::ConvWeightGradient>(),
                  [&](const Site& site) { return narrow_weight_gradient(site, isa); });
  graph = rewrite(std::move(graph), pattern::kind<node::GroupedMatmul>(), narrow_grouped_matmul);
  const std::vector<bool> frozen = frozen_nodes(graph);
  const auto gemm = pattern::node_if([](const Node& node) {
    return is_gemm(node.kind) && node.inputs.size() == 2 && node.type.dtype != DType::F64;
  });
  return rewrite(std::move(graph), gemm, [&](const Site& site) {
    return Narrower(site, isa, frozen[site.node.inputs[1]]).run();
  });
}

}  // namespace braze::codegen_cpu
