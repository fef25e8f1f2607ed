#include "capture/aten/lowering.h"
#include "graph/ir/packed_weights.h"

// The ops of graphs that are quantized already. A later pass turns the matmuls between them into
// integer ones.

namespace braze::capture::aten {
namespace {

/// A number, or a tensor with one element.
Value single(Call& c, int i, DType dtype) {
  refuse_if(c.is_tensor(i) && count(c.tensor(i)) != 1, "a scale or zero point has several values");
  return reshape(c.as(i, dtype), {});
}

Value per_channel(Call& c, int i) { return placed_at(c.tensor(i), c.axis(3), c.rank()); }

/// The limits are arguments `first` and `first + 1`.
Value within_limits(Call& c, Value whole, int first) {
  const DType dtype = c.dtype();
  refuse_if(!is_integer(dtype), "its result is no integer");
  refuse_if(
      c.real(first) < to_double(lowest(dtype)) || c.real(first + 1) > to_double(highest(dtype)),
      "its limits do not fit its dtype");
  return clamp(whole, c.real(first), c.real(first + 1));
}

Value float_input(Call& c) {
  refuse_if(c.wide(0).dtype() != DType::F32, "it takes floats of at most 32 bits");
  return c.wide(0);
}

Value quantize_tensor(Call& c) {
  const Value x = float_input(c);
  const Value inverse = c.is_constant(1) ? constant(x, 1 / c.real(1))
                                         : cast(1 / single(c, 1, DType::F64), DType::F32);
  return within_limits(c, apply(Op::Round, {x * inverse}) + single(c, 2, DType::F32), 3);
}

Value dequantize_tensor(Call& c) {
  refuse_if(!is_integer(c.tensor(0).dtype()), "it takes integers");
  const DType dtype = compute_dtype(c.dtype());
  return c.rounded(c[0] - single(c, 2, dtype)) * single(c, 1, dtype);
}

/// The dtype in which float32 meets the scales.
DType with_scales(Call& c) {
  const DType dtype = c.tensor(1).dtype();
  refuse_if(dtype != DType::F32 && dtype != DType::F64, "its scales have too few bits");
  return dtype;
}

Value quantize_channels(Call& c) {
  const DType dtype = with_scales(c);
  const Value steps = cast(float_input(c), dtype) * (1 / per_channel(c, 1));
  return within_limits(c, apply(Op::Round, {steps}) + cast(per_channel(c, 2), dtype), 4);
}

Value dequantize_channels(Call& c) {
  const DType dtype = with_scales(c);
  Value whole = c.tensor(0);
  refuse_if(!is_integer(whole.dtype()), "it takes integers");
  if (c.has(2)) {
    const DType common = is_float(c.tensor(2).dtype()) ? dtype : c.common_dtype({0, 2});
    whole = cast(whole, common) - cast(per_channel(c, 2), common);
  }
  return cast(whole, dtype) * per_channel(c, 1);
}

/// The lowest and the highest value, or else 0.
std::pair<Value, Value> range_of(Call& c) {
  refuse_if(c.tensor(0).dtype() != DType::F32 || is_empty(c.tensor(0).shape()),
            "it takes a float32 tensor with elements");
  const Value x = flatten(c.tensor(0));
  return {minimum(reduce(Op::Minimum, x, {0}), 0), maximum(reduce(Op::Maximum, x, {0}), 0)};
}

Values choose_parameters(Call& c) {
  const auto [low, high] = range_of(c);
  const Value scale = maximum((high - low) / (c.real(2) - c.real(1)), c.real(3));
  return {scale, clamp(c.real(1) - apply(Op::Round, {low / scale}), c.real(1), c.real(2))};
}

Value multiply_by_int8(Call& c) {
  return c.builder().matmul(c[0], transposed(cast(c.tensor(1), c[0].dtype()))) * c[2];
}

/// The codes [1, columns, depth] of PyTorch's bytes. Those hold blocks of columns, position by
/// position along the depth. A whole block has its first half in the low bits, and the rest of the
/// columns lie in pairs.
Value int4_codes(Value bytes, std::int64_t block) {
  const Expr columns = bytes.size(0), depth = 2 * bytes.size(1);
  const Expr whole = floor_div(columns, block) * block;
  const auto codes = [&](const Expr& first, const Expr& count, const Expr& width, bool in_halves) {
    const Shape shape{1, count, depth};
    const std::vector<Expr> at = axes_of(shape);
    const Expr half = floor_div(width, 2), within = mod(at[1], width);
    const Expr position = (first + at[1] - within) * bytes.size(1) + at[2] * half +
                          (in_halves ? mod(within, half) : floor_div(within, 2));
    const Value shift =
        bytes.builder->index(4 * (in_halves ? floor_div(within, half) : mod(within, 2)), shape);
    const Value byte = cast(reindex(flatten(bytes), shape, {{position}}), DType::I32);
    return apply(Op::ShiftRight, {byte, cast(shift, DType::I32)}) & 15;
  };
  Values parts;
  if (whole != 0) parts.push_back(codes(0, whole, block, true));
  if (whole != columns) parts.push_back(codes(whole, columns - whole, columns - whole, false));
  return bytes.builder->concat(parts, 1);
}

bool is_frozen(Value x) {
  const auto* input = behind_views(x).node().as<node::Input>();
  return input != nullptr && input->frozen;
}

Value multiply_by_int4(Call& c) {
  const Value bytes = c.tensor(1), parameters = c.tensor(3);
  refuse_if(!is_frozen(bytes) || !is_frozen(parameters),
            "its weights would be packed anew on each call; freeze=True does that once");
  refuse_if(c.release().int4_block == 0,
            "this build of PyTorch lays its weights out in an unknown way");
  const Expr columns = bytes.size(0), depth = 2 * bytes.size(1);
  refuse_if(!count(bytes).is_constant() || c[0].dtype() != DType::F32 ||
                parameters.dtype() != c.dtype() || c.tensor(0).size(1) != depth ||
                mod(columns, 16) != 0 || c.integer(2) <= 0 || c.integer(2) % kSmallestGroup != 0 ||
                parameters.shape() != Shape{floor_div(depth, c.integer(2)), columns, 2} ||
                depth == 0 || mod(depth, c.integer(2)) != 0,
            "its operands do not fit together");
  const auto by_group = [&](int k) { return unsqueeze(transposed(select(parameters, 2, k)), 0); };
  return PackedWeights::pack(4, int4_codes(bytes, c.release().int4_block), by_group(0),
                             c.dtype() == DType::BF16 ? DType::BF16 : DType::F32, by_group(1))
      .matmul(c[0], columns);
}

}  // namespace

Lowerings quantization_ops() {
  return {
      {"quantized_decomposed.quantize_per_tensor quantized_decomposed.quantize_per_tensor.tensor",
       quantize_tensor},
      {"quantized_decomposed.dequantize_per_tensor "
       "quantized_decomposed.dequantize_per_tensor.tensor",
       dequantize_tensor},
      {"quantized_decomposed.quantize_per_channel", quantize_channels},
      {"quantized_decomposed.dequantize_per_channel", dequantize_channels},
      {"quantized_decomposed.choose_qparams.tensor", choose_parameters},
      {"_weight_int8pack_mm", multiply_by_int8},
      {"_weight_int4pack_mm_for_cpu", multiply_by_int4},
  };
}

}  // namespace braze::capture::aten
