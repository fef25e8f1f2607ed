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

/// Sorts the elements, and takes the first of each run of equal ones.
Values unique(Call& c) {
  const Value given = c[0];
  refuse_if(c.has("axis") && given.rank() != 1, "it compares slices");
  checked_axis(c.integer("axis", 0), 1);
  const bool is_sorted = c.flag("sorted", true);
  const Expr length = count(given);
  const Value x = c.reshaped(given, {length}), none = c.builder.index(0, {0});
  if (is_empty(x.shape())) return {x, none, none, none};
  if (is_float(x.dtype()))
    c.builder.require(!is_nan(x), ErrorKind::Unsupported, "Unique: runtimes differ on a NaN");
  const Value order = c.builder.arg_sort(x, 0, length, false), sorted = gather(x, 0, order);
  const Value at = positions(x, 0);
  const Value is_first = eq(at, 0) | ne(sorted, gather(sorted, 0, at - 1));
  const Value starts = true_positions(c, is_first);
  const Value ends = padded(slice(starts, 0, 1, starts.size(0) - 1), {0}, {1}, INT64_MAX);
  Value firsts = gather(order, 0, starts), counts = minimum(ends, number(ends, length)) - starts;
  Value runs = c.builder.scan(Op::Add, cast(is_first, DType::I64), 0) - 1;
  const auto put_back = [](Value values, Value from) {
    return scatter(constant(values, 0.0, values.shape()), 0, from, values);
  };
  if (!is_sorted) {
    const Value by_position = c.builder.arg_sort(firsts, 0, firsts.size(0), false);
    runs = gather(put_back(positions(firsts, 0), by_position), 0, runs);
    firsts = gather(firsts, 0, by_position);
    counts = gather(counts, 0, by_position);
  }
  return {gather(x, 0, firsts), firsts, put_back(runs, order), counts};
}

/// The low and the high end of each box along two axes, as [batch, 1, boxes].
Values box_ends(Call& c) {
  const Value boxes = c.with_rank(0, 3);
  c.sizes.require_equal(boxes.size(2), 4);
  const bool is_centred = c.flag("center_point_box");
  Values ends(4);
  for (const int k : {0, 1}) {
    const Value a = unsqueeze(select(boxes, 2, k), 1), b = unsqueeze(select(boxes, 2, k + 2), 1);
    ends.at(k) = is_centred ? a - b / 2 : minimum(a, b);
    ends.at(k + 2) = is_centred ? a + b / 2 : maximum(a, b);
  }
  return ends;
}

/// Which of these boxes stay, of each class in descending order of score. Each step keeps the first
/// that is left, and drops those that overlap it.
Value kept_boxes(Call& c, const Values& ends, Value is_candidate, Value overlap_limit, Value most) {
  const Values carried{c.builder.index(0), is_candidate,
                       constant(is_candidate, 0.0, is_candidate.shape())};
  Nested body(c.builder);
  const Values given = body.parameters_like(carried);
  const Value is_left = given[1], at = cast(positions(is_left, 2), DType::I32);
  const Value first = reduce(Op::Minimum, where(is_left, at, INT32_MAX), {2});
  Values all, best;
  for (const Value end : ends) {
    all.push_back(body.capture(end));
    best.push_back(gather(all.back(), 2, cast(first, DType::I64)));
  }
  const auto area = [](const Values& box) { return (box[2] - box[0]) * (box[3] - box[1]); };
  const auto shared = [&](int k) {
    return at_least(minimum(all[k + 2], best[k + 2]) - maximum(all[k], best[k]), 0);
  };
  const Value common = shared(0) * shared(1);
  const Value overlaps = common / (area(all) + area(best) - common) > body.capture(overlap_limit);
  const Values next{given[0] + 1, is_left & ne(at, first) & !overlaps, given[2] | eq(at, first)};
  return while_loop(carried, most, body, next)[2];
}

Value non_max_suppression(Call& c) {
  Values ends = box_ends(c);
  const Value scores = c.with_rank(1, 3);
  const Shape shape = scores.shape();
  c.sizes.require_equal(ends[0].shape(), with_extent(shape, 1, 1));
  const Value overlap_limit = c.has(3) ? c.scalar(3) : constant(scores, 0.0);
  const Value is_candidate = c.has(4) ? scores > c.scalar(4) : eq(scores, scores);
  const Value most = c.has(2) ? cast(c.scalar(2), DType::I64) : c.builder.index(0);
  const Value none = c.builder.index(0, {0, 3});
  if (is_empty(shape)) return none;
  // A NaN sorts before the candidates.
  const Value leading = sum(cast(is_candidate | is_nan(scores), DType::I64), {2});
  const Expr length =
      c.has(4) ? c.exprs(c.builder.reduce(Op::Maximum, leading, {0, 1, 2}))[0] : shape[2];
  if (length == 0) return none;

  const Value order = c.builder.arg_sort(scores, 2, length, true);
  for (Value& end : ends) end = gather(broadcast(end, shape), 2, order);
  const Value found =
      true_positions(c, kept_boxes(c, ends, gather(is_candidate, 2, order), overlap_limit, most));
  Values columns = coordinates(found, order.shape());
  columns[2] = index_select(flatten(order), 0, found);
  return stacked(columns, 1);
}

}  // namespace

Lowerings selection_ops() {
  return {
      {"NonZero", nonzero},
      {"Compress", compress},
      {"TopK", top_k},
      {"Unique", unique},
      {"NonMaxSuppression", non_max_suppression},
  };
}

}  // namespace braze::capture::onnx
