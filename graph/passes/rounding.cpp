#include "graph/passes/rounding.h"

#include <limits>

namespace braze::graph {
namespace {

/// A column of zeros must not be divided by 0.
constexpr double kLeastSize = 1e-6;
/// Columns of at least this share of the average stay as they are, as they would gain under a bit.
constexpr double kUsualShare = 0.5;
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

/// A group's elements as whole multiples of a scale.
struct Rounded {
  /// The element that is furthest from 0 becomes about -`level`, as that side has one code more.
  Rounded(Value groups, Value furthest, Value level, int bits) {
    Builder& builder = *groups.builder;
    const Value exact = apply(Op::Neg, apply(Op::Div, furthest, level));
    scale = builder.cast(builder.cast(exact, DType::BF16), DType::F32);
    const Value is_normal =
        apply(Op::Le, builder.literal(kLeastScale, DType::F32), apply(Op::Abs, scale));
    steps = apply(Op::Mul, groups, where(is_normal, inverse_of(scale), 0));
    const double half = 1 << (bits - 1);
    whole = apply(Op::Minimum, apply(Op::Maximum, apply(Op::Round, steps), -half), half - 1);
  }

  Value scale, steps, whole;
};

/// With so few codes, it pays to try several scales on each group, of which some clip it.
Value best_level(Value groups, Value furthest, int bits) {
  constexpr int kLevels = 6;
  Builder& builder = *groups.builder;
  const Value positions =
      builder.cast(builder.index(Expr::axis(0, kLevels), {kLevels, 1}), DType::F32);
  const double first = (1 << (bits - 1)) - 1;
  const Value levels = apply(Op::Add, apply(Op::Mul, positions, 0.4), first);
  const Rounded each(groups, furthest, levels, bits);
  const Value gaps = apply(Op::Sub, each.whole, each.steps);
  const Value errors = apply(Op::Div, along_rows(Op::Add, apply(Op::Mul, gaps, gaps)),
                             apply(Op::Mul, levels, levels));
  const std::vector<int> tried{errors.rank() - 2};
  const Value is_best = apply(Op::Eq, errors, builder.reduce(Op::Minimum, errors, tried, true));
  return builder.reduce(Op::Maximum, where(is_best, levels, first), tried, true);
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
  const Value groups = builder.reshape(matrices, {shape[0], shape[1], count, 1, kSmallestGroup});
  const Value low = along_rows(Op::Minimum, groups), high = along_rows(Op::Maximum, groups);
  const Value furthest =
      builder.pointwise(Op::Where, {apply(Op::Lt, apply(Op::Neg, low), high), high, low});
  const Value level =
      bits < 8 ? best_level(groups, furthest, bits) : builder.literal(double{INT8_MAX}, DType::F32);
  const Rounded rounded(groups, furthest, level, bits);
  // The group of a NaN has that as its scale, but its codes must stay out of their neighbours'
  // bits.
  const Value codes =
      apply(Op::And, builder.cast(apply(Op::Add, rounded.whole, 1 << (bits - 1)), DType::I32),
            builder.literal(std::int64_t{(1 << bits) - 1}, DType::I32));
  return PackedWeights::pack(bits, builder.reshape(codes, shape),
                             builder.reshape(rounded.scale, {shape[0], shape[1], count}),
                             DType::BF16);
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
