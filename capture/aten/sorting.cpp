#include <bit>

#include "capture/aten/layers.h"
#include "capture/aten/lowering.h"

namespace braze::capture::aten {
namespace {

/// The first `extent` elements of argument 0 in sorted order, and where they were.
Values sorted(Call& c, int axis, const std::optional<Expr>& extent, bool descending) {
  const Value x = at_least_1d(c.tensor(0));
  const Value order =
      c.builder().arg_sort(widen(x), axis, extent.value_or(x.size(axis)), descending);
  return {gather(x, axis, order), order};
}

/// Where the element of each row is that sorting would put at `place`, among the first `count`.
Value position_at(Value x, int axis, Value place, const Expr& count, bool is_last) {
  const Value order = x.builder->arg_sort(x, axis, count, false, is_last);
  return gather(order, axis, broadcast(place, with_extent(x.shape(), axis, 1)));
}

Value position_of_nth(Value x, int axis, const Expr& count) {
  return position_at(x, axis, x.builder->index(count - 1), count, true);
}

Values kth_value(Call& c) {
  const Value x = at_least_1d(c[0]);
  const int axis = c.axis(2);
  c.checked_index(c.as(1, DType::I64) - 1, x.size(axis), ErrorKind::Runtime);
  const Value position = position_of_nth(x, axis, min(max(c.expr(1), 1), x.size(axis)));
  return {gather(x, axis, position), position};
}

/// The lower middle element. Unless NaNs are skipped, the first NaN wins.
template <bool skips_nan>
Values median(Call& c) {
  const Value x = c.has(1) ? at_least_1d(c[0]) : flatten(c[0]);
  const int axis = c.has(1) ? c.axis(1) : 0;
  refuse_if(is_empty(x.shape()) || x.dtype() == DType::Bool, "the tensor is empty or bool");
  const Expr half = ceil_div(x.size(axis), 2);
  Value position;
  if (!is_float(x.dtype())) {
    position = position_of_nth(x, axis, half);
  } else if (skips_nan) {
    const Value numbers = sum(cast(!is_nan(x), DType::I64), {axis});
    position =
        position_at(x, axis, apply(Op::ShiftRight, {maximum(numbers - 1, 0), 1}), half, false);
  } else {
    const Value first_nan = position_of(x, constant(x, kNan), {axis});
    position = where(first_nan < number(first_nan, x.size(axis)), first_nan,
                     position_of_nth(x, axis, half));
  }
  return {gather(x, axis, position), position};
}

/// A binary search of each row of `sequence`, unrolled for the longest that it can be.
Value search(Value sequence, Value values, bool right) {
  constexpr int kStepsForAnyLength = 40;
  const int axis = sequence.rank() - 1;
  const Expr length = sequence.size(axis);
  Value low = values.builder->literal(std::int64_t{0}, DType::I64, values.shape());
  Value high = low + number(low, length);
  const int steps =
      length.is_constant()
          ? static_cast<int>(std::bit_width(static_cast<std::uint64_t>(length.constant_term())))
          : kStepsForAnyLength;
  for (int step = 0; step < steps; ++step) {
    const Value middle = apply(Op::ShiftRight, {low + high, 1});
    const Value probe =
        axis == 0 ? index_select(sequence, 0, middle) : gather(sequence, axis, middle);
    const Value beyond = (low < high) & !(right ? probe > values : probe >= values);
    low = where(beyond, middle + 1, low);
    high = where(beyond, high, middle);
  }
  return low;
}

Value search_sorted(Call& c) {
  const DType common = c.common_dtype({0, 1});
  Value sequence = widen(c.as(0, common));
  refuse_if(sequence.rank() == 0, "the sequence has no axis");
  refuse_if(c.has(4) && c.text(4) != "right" && (c.text(4) != "left" || c.flag(3)),
            "the side is unknown or contradicted");
  if (c.has(5)) {
    sequence = gather(sequence, sequence.rank() - 1,
                      c.checked_index(c.tensor(5), sequence.size(-1), ErrorKind::Runtime));
  }
  return search(sequence, widen(c.as(1, common)), c.flag(3) || (c.has(4) && c.text(4) == "right"));
}

Value bucketize(Call& c) {
  const DType common = c.common_dtype({0, 1});
  refuse_if(c.tensor(1).rank() != 1, "the boundaries are not a list");
  return search(widen(c.as(1, common)), widen(c.as(0, common)), c.flag(3));
}

}  // namespace

Lowerings sorting_ops() {
  return {
      {"sort", [](Call& c) { return sorted(c, c.axis(1), std::nullopt, c.flag(2)); }},
      {"sort.stable", [](Call& c) { return sorted(c, c.axis(2), std::nullopt, c.flag(3)); }},
      {"topk",
       [](Call& c) { return sorted(c, c.axis(2), c.rank() == 0 ? 1 : c.expr(1), c.flag(3)); }},
      {"kthvalue", kth_value},
      {"median median.dim", median<false>},
      {"nanmedian nanmedian.dim", median<true>},
      {"searchsorted.Tensor searchsorted.Scalar", search_sorted},
      {"bucketize.Tensor bucketize.Scalar", bucketize},
  };
}

}  // namespace braze::capture::aten
