#include "capture/onnx/formulas.h"

// The ops that pick elements by their values. Most have a size that depends on data.

namespace braze::capture::onnx {
namespace {

/// Where a bool tensor is true, as ascending positions in its elements.
Value true_positions(Call& c, Value mask) {
  const Value flags = cast(c.reshaped(mask, {count(mask)}), DType::I32);
  const Expr found = c.exprs(total(cast(flags, DType::I64)))[0];
  return found == 0 ? c.builder.index(0, {0}) : c.builder.arg_sort(flags, 0, found, true);
}

/// Each axis's coordinate of positions in the elements of `shape`.
Values coordinates(Value flat, const Shape& shape) {
  Values all(shape.size());
  for (std::size_t k = shape.size(); k-- > 0;) {
    all[k] = apply(Op::Remainder, {flat, number(flat, shape[k])});
    flat = apply(Op::TruncDivide, {flat, number(flat, shape[k])});
  }
  return all;
}

Value stacked(Values parts, int axis) {
  for (Value& each : parts) each = unsqueeze(each, axis);
  return parts[0].builder->concat(parts, axis);
}

Value nonzero(Call& c) {
  const Value x = at_least_1d(c[0]);
  return stacked(coordinates(true_positions(c, cast(x, DType::Bool)), x.shape()), 0);
}

Value compress(Call& c) {
  const Value x = c.has("axis") ? c.tensor(0) : c.reshaped(c.tensor(0), {count(c.tensor(0))});
  const int axis = checked_axis(c.integer("axis", 0), x.rank());
  const Value mask = c.with_rank(1, 1);
  return index_select(
      x, axis, true_positions(c, slice(mask, 0, 0, c.sizes.smaller(mask.size(0), x.size(axis)))));
}

Values top_k(Call& c) {
  c.ignore({"sorted"});
  const Value x = c[0];
  const int axis = checked_axis(c.integer("axis", -1), x.rank());
  const Expr kept = c.has(1) ? c.expr(1) : c.integer("k");
  demand(c.sizes.is_at_most(0, kept) && c.sizes.is_at_most(kept, x.size(axis)),
         "k is out of range");
  const Value order = c.builder.arg_sort(x, axis, kept, c.flag("largest", true));
  return {gather(x, axis, order), order};
}

/// The low and the high end of each box along two axes, as [batch, 1, boxes].
std::array<Value, 4> box_ends(Call& c) {
  const Value boxes = c.with_rank(0, 3);
  c.sizes.require_equal(boxes.size(2), 4);
  const bool is_centred = c.flag("center_point_box");
  std::array<Value, 4> ends;
  for (const int k : {0, 1}) {
    const Value a = unsqueeze(select(boxes, 2, k), 1), b = unsqueeze(select(boxes, 2, k + 2), 1);
    ends.at(k) = is_centred ? a - b / 2 : minimum(a, b);
    ends.at(k + 2) = is_centred ? a + b / 2 : maximum(a, b);
  }
  return ends;
}

/// Each step keeps the best box of each class, and drops those that overlap it.
Value non_max_suppression(Call& c) {
  const std::array<Value, 4> ends = box_ends(c);
  const Value scores = c.with_rank(1, 3);
  const Shape shape = scores.shape();
  c.sizes.require_equal(ends[0].shape(), with_extent(shape, 1, 1));
  const Value overlap_limit = c.has(3) ? c.scalar(3) : constant(scores, 0.0);
  const Value is_candidate = c.has(4) ? scores > c.scalar(4) : eq(scores, scores);
  const Expr most = c.has(2) ? c.sizes.smaller(c.expr(2), shape[2]) : 0;
  if (is_empty(shape) || c.sizes.is_at_most(most, 0)) return c.builder.index(0, {0, 3});
  const Value candidates =
      c.builder.reduce(Op::Maximum, sum(cast(is_candidate, DType::I64), {2}), {0, 1, 2});
  const Expr steps = c.exprs(minimum(candidates, number(candidates, most)))[0];
  if (steps == 0) return c.builder.index(0, {0, 3});

  const Values results = for_loop(
      {is_candidate}, {iota(c.builder, steps)}, false, [&](Nested& body, const Values& given) {
        const Value alive = given[0], own = where(alive, body.capture(scores), -kInfinity);
        const Value is_best = alive & eq(own, reduce(Op::Maximum, own, {2}));
        const Value best = reduce(Op::Minimum, where(is_best, positions(own, 2), INT64_MAX), {2});
        Values all, kept;
        for (const Value end : ends) {
          all.push_back(broadcast(body.capture(end), shape));
          kept.push_back(gather(all.back(), 2, best));
        }
        const auto area = [](const Values& box) { return (box[2] - box[0]) * (box[3] - box[1]); };
        const auto shared = [&](int k) {
          return at_least(minimum(all[k + 2], kept[k + 2]) - maximum(all[k], kept[k]), 0);
        };
        const Value common = shared(0) * shared(1);
        const Value overlaps =
            common / (area(all) + area(kept) - common) > body.capture(overlap_limit);
        return Values{alive & ne(positions(own, 2), best) & !overlaps, select(best, 2, 0)};
      });
  const Value chosen = moved(results[1], 0, 2);
  const Value found = true_positions(c, ne(chosen, INT64_MAX));
  Values columns = coordinates(found, chosen.shape());
  columns[2] = index_select(flatten(chosen), 0, found);
  return stacked(columns, 1);
}

}  // namespace

Lowerings selection_ops() {
  return {
      {"NonZero", nonzero},
      {"Compress", compress},
      {"TopK", top_k},
      {"NonMaxSuppression", non_max_suppression},
  };
}

}  // namespace braze::capture::onnx
