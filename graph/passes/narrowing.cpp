#include "graph/passes/narrowing.h"

#include <cmath>
#include <numeric>

namespace braze::graph {
namespace {

constexpr int kMostSteps = 10;

Value input_of(Value x, std::size_t k = 0) { return {x.builder, x.node().inputs[k]}; }

/// What the Reindex `like` would make of `source`.
Value reindexed_like(Value like, Value source) {
  Node node = like.node();
  node.inputs[0] = source.id;
  node.type.dtype = source.dtype();
  return like.builder->add(std::move(node));
}

std::optional<Value> before_cast(Value x, bool (*accepts)(DType), int steps) {
  if (is_op(x.node(), Op::Cast))
    return accepts(input_of(x).dtype()) ? std::optional(input_of(x)) : std::nullopt;
  const auto* reindex = x.node().as<node::Reindex>();
  if (steps == 0 || reindex == nullptr || to_double(reindex->fill) != 0) return std::nullopt;
  const auto source = before_cast(input_of(x), accepts, steps - 1);
  return source ? std::optional(reindexed_like(x, *source)) : std::nullopt;
}

bool is_whole(Value x) {
  while (is_float(x.dtype()) && (is_view(x.node()) || is_op(x.node(), Op::Cast))) x = input_of(x);
  const std::optional<double> number = constant_of(x.node());
  return number ? *number == std::trunc(*number) && std::abs(*number) <= UINT8_MAX
                : is_integer(x.dtype());
}

bool survives_cast(const Quantized& value, DType to) {
  if (to == DType::F32 || to == DType::F64) return true;
  if (value.scale) return false;
  return is_half(to) ? !value.zero : is_integer(to) && !is_unsigned(to);
}

std::optional<Quantized> as_quantized(Value x, int steps) {
  if (is_byte(x.dtype())) return Quantized{x};
  const Node node = x.node();
  const auto operand = [&](std::size_t k) {
    return steps > 0 ? as_quantized(input_of(x, k), steps - 1) : std::nullopt;
  };
  if (is_view(node)) {
    const auto seen = [&](std::optional<Value> part) {
      return part ? std::optional(reindexed_like(x, *part)) : std::nullopt;
    };
    if (const auto whole = operand(0))
      return Quantized{*seen(whole->stored), seen(whole->zero), seen(whole->scale)};
  } else if (is_op(node, Op::Cast)) {
    if (const auto inner = operand(0); inner && survives_cast(*inner, x.dtype())) return inner;
  } else if (is_op(node, Op::Sub) && is_whole(input_of(x, 1))) {
    const Value zero = input_of(x, 1);
    if (constant_of(zero.node()) == 0.0) return operand(0);
    if (const auto bare = operand(0); bare && !bare->zero && !bare->scale)
      return Quantized{bare->stored, zero};
  } else if (is_op(node, Op::Mul) && is_float(x.dtype())) {
    for (const int k : {0, 1}) {
      if (const auto unscaled = operand(k); unscaled && !unscaled->scale)
        return Quantized{unscaled->stored, unscaled->zero, input_of(x, 1 - k)};
    }
  }
  return std::nullopt;
}

/// False only if it is sure that all positions along the axis hold the same.
bool varies_along(Value x, int axis, int steps = kMostSteps) {
  const Node& node = x.node();
  if (node.type.shape[axis] == 1 || node.as<node::Literal>()) return false;
  if (steps > 0 && is_op(node, Op::Cast)) return varies_along(input_of(x), axis, steps - 1);
  if (steps == 0 || !is_view(node)) return true;
  const Expr variable = axes_of(node.type.shape)[axis];
  const std::vector<Expr>& indices = node.as<node::Reindex>()->map.indices;
  for (int k = 0; k < std::ssize(indices); ++k) {
    if (indices[k].uses(variable) && varies_along(input_of(x), k, steps - 1)) return true;
  }
  return false;
}

}  // namespace

std::optional<Value> before_cast(Value x, bool (*accepts)(DType)) {
  return before_cast(x, accepts, kMostSteps);
}

bool Quantized::is_uniform_along(int axis) const {
  return !(zero && varies_along(*zero, axis)) && !(scale && varies_along(*scale, axis));
}

std::int64_t repeats_along(Value x, int axis) {
  const std::int64_t extent = is_empty(x.shape()) ? 1 : x.size(axis).as_constant().value_or(1);
  for (std::int64_t repeats = extent; repeats > 1; --repeats) {
    if (extent % repeats != 0) continue;
    Shape shape = x.shape();
    shape[axis] = extent / repeats;
    shape.insert(shape.begin() + axis + 1, repeats);
    std::vector<Expr> at = axes_of(shape);
    at[axis] = at[axis] * repeats + at[axis + 1];
    at.erase(at.begin() + axis + 1);
    if (!varies_along(x.builder->reindex(x, shape, {at}), axis + 1)) return repeats;
  }
  return 1;
}

std::int64_t Quantized::group_along(int axis) const {
  return std::gcd(zero ? repeats_along(*zero, axis) : 0, scale ? repeats_along(*scale, axis) : 0);
}

Quantized Quantized::stored_as(DType dtype) const {
  if (stored.dtype() == dtype) return *this;
  Builder& builder = *stored.builder;
  const Value shift = builder.literal(std::int64_t{dtype == DType::U8 ? 128 : -128}, DType::I32);
  const auto shifted = [&](Value x) {
    return builder.pointwise(Op::Add, {builder.cast(x, DType::I32), shift});
  };
  return {builder.cast(shifted(stored), dtype),
          builder.broadcast(zero ? shifted(compacted(*zero)) : shift, stored.shape()), scale};
}

std::optional<Quantized> as_quantized(Value x) { return as_quantized(x, kMostSteps); }

Value compacted(Value x, int kept) {
  for (int axis = 0; axis < x.rank() - kept; ++axis) {
    if (!varies_along(x, axis)) x = x.builder->slice(x, axis, 0, 1);
  }
  return x;
}

}  // namespace braze::graph
