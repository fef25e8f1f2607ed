#include "graph/passes/rounding.h"

#include <limits>

namespace braze::graph {
namespace {

/// A column of zeros must not be divided by 0.
constexpr double kLeastSize = 1e-6;
/// Columns of at least this share of the average stay as they are, as they would gain under a bit.
constexpr double kUsualShare = 0.5;
/// A mean of this many standard deviations is most of what its column holds.
constexpr double kConstantSpreads = 8;
constexpr double kLeastScale = std::numeric_limits<float>::min();

Value apply(Op op, Value x) { return x.builder->pointwise(op, {x}); }
Value apply(Op op, Value a, Value b) { return a.builder->pointwise(op, {a, b}); }
Value apply(Op op, Value a, double b) { return apply(op, a, a.builder->literal(b, a.dtype())); }
Value where(Value condition, Value a, double b) {
  return a.builder->pointwise(Op::Where, {condition, a, a.builder->literal(b, a.dtype())});
}
Value inverse_of(Value x) { return apply(Op::Div, x.builder->literal(1.0, DType::F32), x); }
Value along_rows(Op op, Value x) { return x.builder->reduce(op, x, {x.rank() - 1}, true); }
Value largest_size(Value x) { return along_rows(Op::Maximum, apply(Op::Abs, x)); }

/// Never so small that its inverse overflows. A NaN stays, and spreads to the row's results.
Value step(Value range, double steps) {
  return apply(Op::Maximum, apply(Op::Div, range, steps), kLeastScale);
}

}  // namespace

Value rounded_symmetrically(Value rows, bool by_pairs) {
  Builder& builder = *rows.builder;
  Value range = largest_size(rows);
  if (const Expr pairs = floor_div(rows.size(-1), 2); by_pairs && pairs != 0) {
    const auto half = [&](int first) {
      return builder.slice(rows, rows.rank() - 1, first, pairs, 2);
    };
    range = apply(Op::Maximum, range, largest_size(apply(Op::Add, half(0), half(1))));
  }
  const Value scale = step(range, INT8_MAX);
  const Value stored = builder.cast(apply(Op::Round, apply(Op::Div, rows, scale)), DType::I8);
  return apply(Op::Mul, builder.cast(stored, DType::F32), scale);
}

/// With 254 steps, rounding both ends outwards still fits in 8 bits, so nothing is clamped.
Value rounded_asymmetrically(Value rows) {
  Builder& builder = *rows.builder;
  const Value low = apply(Op::Minimum, along_rows(Op::Minimum, rows), 0);
  const Value high = apply(Op::Maximum, along_rows(Op::Maximum, rows), 0);
  const Value scale = apply(Op::Add, step(high, 254), step(apply(Op::Neg, low), 254));
  const Value inverse = inverse_of(scale);
  const auto steps = [&](Value x) { return apply(Op::Round, apply(Op::Mul, x, inverse)); };
  const Value zero = builder.cast(apply(Op::Neg, steps(low)), DType::I32);
  const Value whole = apply(Op::Add, builder.cast(steps(rows), DType::I32), zero);
  const Value stored = builder.cast(builder.cast(whole, DType::U8), DType::I32);
  return apply(Op::Mul, builder.cast(apply(Op::Sub, stored, zero), DType::F32), scale);
}

PackedWeights rounded_in_groups(Value matrices, int bits) {
  Builder& builder = *matrices.builder;
  const Shape shape = matrices.shape();
  const Expr count = floor_div(shape[2], kSmallestGroup);
  const Value groups = builder.reshape(matrices, {shape[0], shape[1], count, kSmallestGroup});
  const Value low = along_rows(Op::Minimum, groups), high = along_rows(Op::Maximum, groups);
  const Value furthest =
      builder.pointwise(Op::Where, {apply(Op::Lt, apply(Op::Neg, low), high), high, low});
  // It gets the lowest code, as that side has one more. A scale that clips it would lower the
  // squared error, but trained models depend most on their largest weights.
  const double half = 1 << (bits - 1);
  const Value scale = builder.cast(
      builder.cast(apply(Op::Div, furthest, bits < 8 ? -half : 1 - half), DType::BF16), DType::F32);
  const Value is_normal =
      apply(Op::Le, builder.literal(kLeastScale, DType::F32), apply(Op::Abs, scale));
  const Value steps =
      apply(Op::Round, apply(Op::Mul, groups, where(is_normal, inverse_of(scale), 0)));
  const Value whole = apply(Op::Minimum, apply(Op::Maximum, steps, -half), half - 1);
  // The group of a NaN has that as its scale, but its codes must stay out of their neighbours'
  // bits.
  const Value codes = apply(Op::And, builder.cast(apply(Op::Add, whole, half), DType::I32),
                            builder.literal(std::int64_t{(1 << bits) - 1}, DType::I32));
  return PackedWeights::pack(bits, builder.reshape(codes, shape),
                             builder.reshape(scale, {shape[0], shape[1], count}), DType::BF16);
}

Value constant_columns(Value matrix) {
  Builder& builder = *matrix.builder;
  const auto count = static_cast<double>(builder.hint(matrix.size(0)));
  const auto mean = [&](Value x) { return apply(Op::Div, builder.reduce(Op::Add, x, {0}), count); };
  const Value centre = mean(matrix), gaps = apply(Op::Sub, matrix, centre);
  const Value spread = apply(Op::Sqrt, mean(apply(Op::Mul, gaps, gaps)));
  return where(apply(Op::Lt, apply(Op::Mul, spread, kConstantSpreads), apply(Op::Abs, centre)),
               centre, 0);
}

Value column_sizes(Value rows) {
  Builder& builder = *rows.builder;
  const Value sizes = apply(Op::Abs, rows);
  const Value relative = apply(Op::Div, sizes, step(along_rows(Op::Maximum, sizes), 1));
  const Value peaks = builder.reduce(Op::Maximum, relative, axis_range(0, rows.rank() - 1));
  const auto count = static_cast<double>(builder.hint(peaks.size(0)));
  const Value usual = apply(Op::Mul, along_rows(Op::Add, peaks), kUsualShare / count);
  // A column with a NaN stays as it is, so that the NaN reaches only its own results.
  const Value ratio = apply(Op::Maximum, apply(Op::Div, peaks, usual), kLeastSize);
  return where(apply(Op::Lt, ratio, 1), ratio, 1);
}

}  // namespace braze::graph
