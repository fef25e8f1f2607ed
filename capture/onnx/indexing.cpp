#include "capture/onnx/formulas.h"

namespace braze::capture::onnx {
namespace {

Value gather_slices(Call& c) {
  const Value x = c.tensor(0);
  const int axis = checked_axis(c.integer("axis", 0), x.rank());
  return index_select(x, axis, c.wrapped(c[1], x.size(axis)));
}

/// Input 1, which has a position along `axis` for some of the elements of `x`.
Value element_positions(Call& c, Value x, int axis) {
  const Value index = c.with_rank(1, x.rank());
  for (const int other : axes_except(x, axis))
    demand(c.sizes.is_at_most(index.size(other), x.size(other)), "its indices outgrow its data");
  return c.wrapped(index, x.size(axis));
}

Value gather_elements(Call& c) {
  const Value x = c.tensor(0);
  const int axis = checked_axis(c.integer("axis", 0), x.rank());
  return gather(x, axis, element_positions(c, x, axis));
}

/// The slices of `x` that the tuples in input 1 address, after `batch` common axes.
struct Slices {
  Slices(Call& c, Value x, int batch) {
    const Value tuples = c[1];
    const int last = checked_axis(-1, tuples.rank());
    const std::int64_t length = c.sizes.fixed(tuples.size(last));
    demand(batch <= last && batch + length <= x.rank(), "its indices do not fit its data");
    c.sizes.require_equal(part(tuples.shape(), 0, batch), part(x.shape(), 0, batch));
    shape = joined(part(tuples.shape(), 0, last),
                   part(x.shape(), batch + static_cast<int>(length), x.rank()));
    const int rank = static_cast<int>(shape.size());
    map.indices = part(axes_of(shape), 0, batch);
    for (int k = 0; k < length; ++k) {
      const Expr extent = x.size(batch + k);
      operands.push_back(placed_at(c.wrapped(select(tuples, last, k), extent), 0, rank));
      map.indices.push_back(index_operand(k, extent));
    }
    map.indices = joined(map.indices, part(axes_of(shape), last, rank));
  }

  Shape shape;
  IndexMap map;
  Values operands;
};

Value gather_nd(Call& c) {
  const Value x = c.tensor(0);
  const Slices slices(c, x, checked_axis(c.integer("batch_dims", 0), x.rank()));
  return c.builder.reindex(x, slices.shape, slices.map, slices.operands);
}

/// Writes input 2 into input 0 by the attribute `reduction`.
Value scatter_with(Call& c, const Shape& shape, const IndexMap& map, const Values& operands) {
  constexpr std::array<std::optional<Op>, 6> kCombine = {
      {{}, Op::Add, Op::Mul, Op::Maximum, Op::Minimum, Op::Add}};
  constexpr int kMean = 5;
  const int reduction = c.choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
  c.sizes.require_equal(c[2].shape(), shape);
  const Value base = c[0], update = broadcast(c[2], shape);
  if (is_empty(shape) || is_empty(base.shape())) return base;
  const Value result = c.builder.scatter(base, update, map, operands, kCombine.at(reduction));
  if (reduction != kMean) return result;
  return result / c.builder.scatter(constant(base, 1.0, base.shape()), constant(base, 1.0, shape),
                                    map, operands, Op::Add);
}

Value scatter_elements(Call& c) {
  const int axis = checked_axis(c.integer("axis", 0), c[0].rank());
  const Value index = element_positions(c, c[0], axis);
  const IndexMap map{with_extent(axes_of(index.shape()), axis, index_operand(0, c[0].size(axis)))};
  return scatter_with(c, index.shape(), map, {index});
}

Value scatter_nd(Call& c) {
  const Slices slices(c, c[0], 0);
  return scatter_with(c, slices.shape, slices.map, slices.operands);
}

Value tensor_scatter(Call& c) {
  const Value cache = c[0], update = c.with_rank(1, cache.rank());
  const int axis = checked_axis(c.integer("axis", -2), cache.rank());
  c.sizes.require_equal(update.shape(), with_extent(cache.shape(), axis, update.size(axis)));
  Value index = positions(update, axis);
  if (c.has(2)) index = index + placed_at(c.reshaped(c[2], {cache.size(0)}), 0, cache.rank());
  const Value length = number(index, cache.size(axis));
  if (c.choice("mode", {"linear", "circular"}) == 1) index = apply(Op::Remainder, {index, length});
  c.builder.require((index >= 0) & (index < length), ErrorKind::Index,
                    "TensorScatter: an index is out of range");
  return scatter(cache, axis, index, update);
}

}  // namespace

Value look_up(Call& c, Value table, Value positions) {
  demand(table.rank() == 2, "a table has {} axes, not 2", table.rank());
  return index_select(table, 0, c.wrapped(positions, table.size(0)));
}

Lowerings indexing_ops() {
  return {
      {"Gather", gather_slices}, {"GatherElements", gather_elements},
      {"GatherND", gather_nd},   {"Scatter ScatterElements", scatter_elements},
      {"ScatterND", scatter_nd}, {"TensorScatter", tensor_scatter},
  };
}

}  // namespace braze::capture::onnx
