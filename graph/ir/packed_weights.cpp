#include "graph/ir/packed_weights.h"

namespace braze::graph {
namespace {

/// Where a word holds the code of this position along the depth.
Expr shift_of(const Expr& position, int bits) {
  return 8 * mod(position, 4) + (bits == 4 ? 4 * mod(floor_div(position, 4), 2) : 0);
}

/// [matrices, columns, n * each] to [matrices, panels, n, kPackedColumns, each].
Value in_panels(Value x, int each) {
  const Expr panels = floor_div(x.size(1) + (kPackedColumns - 1), kPackedColumns);
  const Shape shape{x.size(0), panels, floor_div(x.size(2), each), kPackedColumns, each};
  const std::vector<Expr> at = axes_of(shape);
  const Expr column = at[1] * kPackedColumns + at[3];
  return x.builder->reindex(x, shape,
                            {{at[0], column, at[2] * each + at[4]}, {x.size(1) - 1 - column}});
}

}  // namespace

PackedWeights PackedWeights::pack(int bits, Value codes, Value scales, DType scale_dtype,
                                  std::optional<Value> offsets) {
  Builder& builder = *codes.builder;
  const int each = 32 / bits;
  const Value shifts =
      builder.cast(builder.index(shift_of(Expr::axis(0, each), bits), {each}), DType::I32);
  const Value words = builder.reduce(
      Op::Add, builder.pointwise(Op::ShiftLeft, {in_panels(codes, each), shifts}), {4});
  const auto by_group = [&](Value x) {
    const Shape shape{words.size(0), words.size(1), x.size(2), kPackedColumns};
    return builder.cast(builder.reshape(in_panels(x, 1), shape), scale_dtype);
  };
  return {bits, words, by_group(scales),
          offsets ? std::optional(by_group(*offsets)) : std::nullopt};
}

Value PackedWeights::matmul(Value left, const Expr& columns, std::optional<Value> factors,
                            std::optional<Value> ends) const {
  Builder& builder = *left.builder;
  Shape shape = left.shape();
  const Expr rows = numel(std::span(shape).first(shape.size() - 1));
  std::vector<Value> inputs{builder.reshape(left, {rows, shape.back()}), words, scales};
  for (const auto& last : {offsets, factors, ends}) {
    if (last) inputs.push_back(*last);
  }
  shape.back() = columns;
  return builder.reshape(
      builder.add(node::QuantizedMatmul{bits, factors.has_value(), ends.has_value()}, inputs,
                  {DType::F32, {rows, columns}}),
      shape);
}

Value PackedWeights::unpack(const Shape& shape, std::span<const Expr, 3> at,
                            const std::vector<Value>& index_operands) const {
  Builder& builder = *words.builder;
  const auto apply = [&](Op op, Value a, Value b) { return builder.pointwise(op, {a, b}); };
  const auto whole = [&](std::int64_t value) { return builder.literal(value, DType::I32); };
  const auto read = [&](Value x) {
    const Expr line = floor_div(at[2], floor_div(depth(), x.size(2)));
    return builder.reindex(
        x, shape, {{at[0], floor_div(at[1], kPackedColumns), line, mod(at[1], kPackedColumns)}},
        index_operands);
  };
  const Value shift = builder.cast(builder.index(shift_of(at[2], bits), shape), DType::I32);
  const Value code =
      apply(Op::And, apply(Op::ShiftRight, read(words), shift), whole((1 << bits) - 1));
  const Value weights =
      apply(Op::Mul, builder.cast(apply(Op::Sub, code, whole(1 << (bits - 1))), DType::F32),
            builder.cast(read(scales), DType::F32));
  return offsets ? apply(Op::Add, weights, builder.cast(read(*offsets), DType::F32)) : weights;
}

}  // namespace braze::graph
