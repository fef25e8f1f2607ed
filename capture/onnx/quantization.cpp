#include "capture/onnx/formulas.h"
#include "graph/ir/packed_weights.h"

// Matmuls and convolutions between dequantizing ops become integer ones in a later pass.

namespace braze::capture::onnx {
namespace {

/// A tensor of integers, perhaps of 4 bits.
Value codes(Call& c, int i) {
  const Value x = c.item(i).has_4_bits ? c.item(i).value : c.tensor(i);
  refuse_if(!is_integer(x.dtype()), "its quantized tensors are no integers");
  return x;
}

/// A scale or a zero as `shape` needs it: there is one, one for each position along `axis`, or one
/// for each block along it.
Value spread(Call& c, Value x, const Shape& shape, std::int64_t given_axis,
             std::int64_t block = 0) {
  if (count(x) == 1) return reshape(x, {});
  const int rank = static_cast<int>(shape.size()), axis = checked_axis(given_axis, rank);
  if (block == 0) return placed_at(c.reshaped(x, {shape[axis]}), axis, rank);
  demand(block > 0, "its block_size is negative");
  c.sizes.require_equal(x.shape(), with_extent(shape, axis, ceil_div(shape[axis], block)));
  const std::vector<Expr> at = axes_of(shape);
  return reindex(x, shape, {with_extent(at, axis, floor_div(at[axis], block))});
}

/// Input `i` by the scale and the zero that follow it.
Value dequantized(Call& c, int i, std::int64_t axis = 1, std::int64_t block = 0) {
  const Value x = codes(c, i);
  Value whole = cast(x, DType::F32);
  if (c.has(i + 2))
    whole = whole - cast(spread(c, codes(c, i + 2), x.shape(), axis, block), DType::F32);
  return whole * spread(c, c[i + 1], x.shape(), axis, block);
}

Value saturated(Value steps, DType dtype) {
  refuse_if(!is_integer(dtype) || byte_size(dtype) > 2, "it quantizes to no short integer");
  return cast(clamp(steps, to_double(lowest(dtype)), to_double(highest(dtype))), dtype);
}

/// `x` by the scale that is input `i`, and the zero after it.
Value quantized(Call& c, Value x, int i, DType dtype, std::int64_t axis = 1,
                std::int64_t block = 0) {
  Value steps = apply(Op::Round, {x / cast(spread(c, c[i], x.shape(), axis, block), x.dtype())});
  if (c.has(i + 1))
    steps = steps + cast(spread(c, c.tensor(i + 1), x.shape(), axis, block), x.dtype());
  return saturated(steps, c.has(i + 1) ? c.dtype(i + 1) : dtype);
}

Value quantize_linear(Call& c) {
  c.ignore({"saturate"});
  refuse_if(c.dtype("precision", DType::F32) != DType::F32, "it divides in another precision");
  return quantized(c, cast(c[0], DType::F32), 1, c.dtype("output_dtype", DType::U8),
                   c.integer("axis", 1), c.integer("block_size", 0));
}

Items dequantize_linear(Call& c) {
  return {{dequantized(c, 0, c.integer("axis", 1), c.integer("block_size", 0)),
           c.dtype("output_dtype", c.dtype(1))}};
}

/// The uint8 tensor, its scale and its zero.
Values quantize_dynamically(Value x) {
  const auto extreme = [&](Op op) {
    return apply(op, {reshape(reduce(op, x, all_axes(x)), {}), 0});
  };
  const Value low = extreme(Op::Minimum), range = extreme(Op::Maximum) - low;
  const Value scale = where(eq(range, 0), 1, range / UINT8_MAX);
  const Value zero = apply(Op::Round, {clamp(0 - low / scale, 0, UINT8_MAX)});
  return {saturated(apply(Op::Round, {x / scale}) + zero, DType::U8), scale, cast(zero, DType::U8)};
}

/// `sums` are of products of 8-bit integers, and the totals are those of each factor alone.
Value less_zeros(Value sums, std::optional<Value> a_zero, const std::function<Value()>& a_totals,
                 Value b_zero, Value b_totals, const Expr& depth) {
  if (a_zero) sums = sums - cast(*a_zero, DType::I32) * (b_totals - b_zero * number(b_zero, depth));
  return is_literal(b_zero, 0) ? sums : sums - b_zero * a_totals();
}

/// Weights as the kernels take them, in int8, and their int32 zero.
std::pair<Value, Value> as_signed(Value weights, std::optional<Value> zero) {
  demand(is_byte(weights.dtype()), "it takes integers of 8 bits");
  const int shift = weights.dtype() == DType::U8 ? -128 : 0;
  const Value whole = zero ? cast(*zero, DType::I32) : weights.builder->literal(0.0, DType::I32);
  if (shift == 0) return {weights, whole};
  return {cast(cast(weights, DType::I32) + shift, DType::I8), whole + shift};
}

Value conv_integer(Call& c) {
  const Value image = c[0];
  demand(is_byte(image.dtype()), "it takes integers of 8 bits");
  const auto zero = c.has(2) ? std::optional(c.scalar(2)) : std::nullopt;
  const auto [weights, own_zero] = as_signed(c[1], c.optional(3));
  const Value sums = convolve(c, image, weights, zero);
  const Axes summed = axis_range(1, weights.rank());
  const auto window_sums = [&] {
    const Expr groups = c.positive("group", 1);
    const Value each =
        convolve(c, image, constant(weights, 1.0, with_extent(weights.shape(), 0, groups)), zero);
    const std::vector<Expr> at = axes_of(sums.shape());
    return reindex(each, sums.shape(),
                   {with_extent(at, 1, floor_div(at[1], floor_div(sums.size(1), groups)))});
  };
  return less_zeros(sums, zero, window_sums, spread(c, own_zero, sums.shape(), 1),
                    transpose(sum(cast(weights, DType::I32), summed), 0, 1),
                    count(weights, summed));
}

/// As floats, plus input `bias` if there is one.
Value scaled_sums(Call& c, Value sums, Value a_scale, Value b_scale, int bias) {
  const Value result = cast(sums, DType::F32) * c.expanded(a_scale * b_scale, sums.shape());
  return c.has(bias) ? result + c.expanded(c[bias], sums.shape()) : result;
}

Value dynamic_quantize_matmul(Call& c) {
  const Values a = quantize_dynamically(c[0]);
  return scaled_sums(c, integer_matmul(c, a[0], a[2], c[1], c.optional(3)), a[1], c[2], 4);
}

Value qlinear_matmul(Call& c) {
  const Value sums = integer_matmul(c, c[0], c[2], c[3], c[5]);
  const Value a_scale = c[1].rank() == 1 && count(c[1]) != 1 ? unsqueeze(c[1], 1) : c[1];
  const Value factor = a_scale * c[4] / c.scalar(6);
  const Value steps = cast(sums, DType::F32) *
                      (count(factor) == 1 ? reshape(factor, {}) : c.expanded(factor, sums.shape()));
  return saturated(apply(Op::Round, {steps}) + cast(c.scalar(7), DType::F32), c.dtype(7));
}

/// With an int32 bias, if there is one, in the unit of the sums.
Value with_whole_bias(Call& c, Value x, int bias, double alpha = 1) {
  if (!c.has(bias)) return x;
  const Value value = cast(c[bias], DType::F32) * (c.scalar(1) * c[4] * alpha);
  return x + (x.rank() > 2 ? spread(c, value, x.shape(), 1) : c.expanded(value, x.shape()));
}

Value qlinear_conv(Call& c) {
  return quantized(c, with_whole_bias(c, convolve(c, dequantized(c, 0), dequantized(c, 3, 0)), 8),
                   6, c.dtype(0));
}

Value qlinear_gemm(Call& c) {
  const bool flips_b = c.flag("transB");
  const Value a = dequantized(c, 0), b = dequantized(c, 3, flips_b ? 0 : 1);
  const double alpha = c.real("alpha", 1);
  const Value result = with_whole_bias(
      c, matmul(c, c.flag("transA") ? transposed(a) : a, flips_b ? transposed(b) : b) * alpha, 6,
      alpha);
  return c.has(7) ? quantized(c, result, 7, c.dtype(0)) : result;
}

template <Op op>
Value qlinear_binary(Call& c) {
  const Shape shape = c.sizes.common(c[0].shape(), c[3].shape());
  const Value result =
      apply(op, {c.expanded(dequantized(c, 0), shape), c.expanded(dequantized(c, 3), shape)});
  return quantized(c, result, 6, c.dtype(0));
}

Value qlinear_global_average(Call& c) {
  const int rank = c[0].rank(), first = c.flag("channels_last") ? 1 : 2;
  demand(rank > 2, "it needs a spatial axis");
  return quantized(c, mean(dequantized(c, 0), axis_range(first, first + rank - 2)), 3, c.dtype(0));
}

/// The first `count` int32 codes of each row of bytes, which has the low bits first.
Value unpacked(Value bytes, std::int64_t bits, const Expr& count) {
  const int axis = bytes.rank() - 1;
  const Shape shape = with_extent(bytes.shape(), axis, count);
  const std::vector<Expr> at = axes_of(shape);
  const Value byte = reindex(bytes, shape, {with_extent(at, axis, floor_div(at[axis], 8 / bits))});
  const Value shift = bytes.builder->index(mod(at[axis], 8 / bits) * bits, shape);
  return apply(Op::ShiftRight, {cast(byte, DType::I32), cast(shift, DType::I32)}) &
         ((1 << bits) - 1);
}

std::int64_t code_bits(Call& c) {
  const std::int64_t bits = c.integer("bits", 4);
  refuse_if(bits != 2 && bits != 4 && bits != 8, "its weights have another width than 2, 4 or 8");
  return bits;
}

Value matmul_n_bits(Call& c) {
  c.ignore({"accuracy_level"});  // It allows less precision, but does not ask for it.
  c.expect_off({"weight_prepacked"});
  const std::int64_t bits = code_bits(c), block = c.positive("block_size"),
                     middle = 1 << (bits - 1);
  const Expr columns = c.positive("N"), depth = c.positive("K"), blocks = ceil_div(depth, block);
  demand(c.dtype(1) == DType::U8 && block * bits % 8 == 0, "its weights are malformed");
  const Value whole =
      unpacked(c.reshaped(c[1], {columns, blocks * (block * bits / 8)}), bits, depth);
  const Value scales = c.reshaped(c[2], {columns, blocks});
  std::optional<Value> zeros;
  if (c.has(3)) {
    zeros =
        is_float(c.dtype(3))
            ? c.reshaped(c[3], {columns, blocks})
            : cast(unpacked(c.reshaped(c[3], {columns, ceil_div(blocks * bits, 8)}), bits, blocks),
                   DType::F32);
  }
  const int last = checked_axis(-1, c[0].rank());
  c.sizes.require_equal(c[0].size(last), depth);
  const Value x = broadcast(c[0], with_extent(c[0].shape(), last, depth));
  Value result;
  if (bits != 2 && block % kSmallestGroup == 0 && mod(depth, block) == 0 && !is_empty(x.shape())) {
    const auto offsets =
        zeros ? std::optional(unsqueeze((middle - *zeros) * scales, 0)) : std::nullopt;
    result = PackedWeights::pack(static_cast<int>(bits), unsqueeze(whole, 0), unsqueeze(scales, 0),
                                 DType::F32, offsets)
                 .matmul(x, columns);
  } else {
    const auto by_block = [&](Value each) { return spread(c, each, whole.shape(), 1, block); };
    const Value zero = zeros ? by_block(*zeros) : constant(scales, middle);
    result = matmul(c, x, transposed((cast(whole, DType::F32) - zero) * by_block(scales)));
  }
  return c.has(5) ? result + c.expanded(c[5], result.shape()) : result;
}

Value gather_block_quantized(Call& c) {
  const std::int64_t bits = code_bits(c), block = c.positive("block_size", 128);
  const bool is_packed = !c.item(0).has_4_bits;
  const Value data = codes(c, 0);
  const int last = checked_axis(-1, data.rank());
  refuse_if(checked_axis(c.integer("gather_axis", 0), data.rank()) != 0 || last == 0 ||
                checked_axis(c.integer("quantize_axis", 1), data.rank()) != last ||
                !is_byte(data.dtype()),
            "it is no table of rows in blocks");
  const Value given = cast(c[1], DType::I64), size = number(given, data.size(0));
  const Value index = where(given < 0, given + size, given);
  const auto rows = [&](Value table) {
    c.sizes.require_equal(part(table.shape(), 0, table.rank() - 1), part(data.shape(), 0, last));
    return index_select(table, 0, index);
  };
  const auto numbers = [&](int i, const Expr& count) {
    if (is_packed) c.sizes.require_equal(codes(c, i).size(-1), ceil_div(count * bits, 8));
    return cast(is_packed ? unpacked(rows(codes(c, i)), bits, count) : rows(codes(c, i)),
                DType::F32);
  };
  const Value whole = numbers(0, data.size(last) * (8 / bits)),
              scales = rows(c.with_rank(2, data.rank()));
  const auto by_block = [&](Value each) { return spread(c, each, whole.shape(), -1, block); };
  const Value zero = c.has(3) ? by_block(numbers(3, scales.size(-1)))
                              : constant(whole, is_packed ? 1L << (bits - 1) : 0L);
  return where(placed_at((index >= 0) & (index < size), 0, whole.rank()),
               (whole - zero) * by_block(scales), 0);
}

}  // namespace

Value integer_matmul(Call& c, Value a, std::optional<Value> a_zero, Value b,
                     std::optional<Value> b_zero) {
  refuse_if(a.rank() < 2 || b.rank() < 2, "a factor is a vector");
  demand(is_byte(a.dtype()), "it takes integers of 8 bits");
  const auto [weights, zero] = as_signed(b, b_zero);
  const Value sums = matmul(c, a, weights);
  if (a_zero && a_zero->rank() == 1) a_zero = unsqueeze(*a_zero, 1);
  const auto totals = [](Value x, int axis) { return sum(cast(x, DType::I32), {x.rank() + axis}); };
  const Value result = less_zeros(
      sums, a_zero, [&] { return totals(a, -1); }, zero, totals(weights, -2), a.size(-1));
  c.sizes.require_equal(result.shape(), sums.shape());
  return result;
}

Lowerings quantization_ops() {
  return {
      {"QuantizeLinear .QuantizeLinear", quantize_linear},
      {"DequantizeLinear .DequantizeLinear", dequantize_linear},
      {"DynamicQuantizeLinear", +[](Call& c) { return quantize_dynamically(c[0]); }},
      {"MatMulInteger",
       +[](Call& c) { return integer_matmul(c, c[0], c.optional(2), c[1], c.optional(3)); }},
      {"ConvInteger", conv_integer},
      {"QLinearMatMul", qlinear_matmul},
      {"QLinearConv", qlinear_conv},
      {".DynamicQuantizeMatMul", dynamic_quantize_matmul},
      {".MatMulIntegerToFloat",
       +[](Call& c) {
         return scaled_sums(c, integer_matmul(c, c[0], c.optional(4), c[1], c.optional(5)), c[2],
                            c[3], 6);
       }},
      {".QGemm", qlinear_gemm},
      {".QLinearAdd", qlinear_binary<Op::Add>},
      {".QLinearMul", qlinear_binary<Op::Mul>},
      {".QLinearSigmoid",
       +[](Call& c) { return quantized(c, sigmoid(dequantized(c, 0)), 3, c.dtype(0)); }},
      {".QLinearGlobalAveragePool", qlinear_global_average},
      {".MatMulNBits", matmul_n_bits},
      {".GatherBlockQuantized", gather_block_quantized},
  };
}

}  // namespace braze::capture::onnx
