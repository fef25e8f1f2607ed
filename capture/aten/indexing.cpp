#include <algorithm>

#include "capture/aten/lowering.h"

namespace braze::capture::aten {
namespace {

bool is_mask(Value index) { return index.dtype() == DType::Bool || index.dtype() == DType::U8; }

/// What x[indices] selects.
struct Selection {
  Shape shape;
  IndexMap map;
  Values operands;
};

/// The indices are argument `i`. Unchecked ones are trusted to be in range wherever they count.
Selection selection(Call& c, int i, bool checked) {
  const Shape source = c.tensor(0).shape();
  auto indices = c.tensors(i);
  refuse_if(indices.size() > source.size(), "there are too many indices");
  indices.resize(source.size());
  Axes indexed;
  Shape common;
  Shape kept;
  for (const int axis : all_axes(c.tensor(0))) {
    if (!indices[axis]) {
      kept.push_back(source[axis]);
      continue;
    }
    refuse_if(is_mask(*indices[axis]), "a mask selects a number of elements that depends on data");
    indexed.push_back(axis);
    common = broadcast_shapes(common, indices[axis]->shape());
  }
  refuse_if(indexed.empty(), "there is no index");
  // The indices' axes replace adjacent indexed axes in place, and otherwise come first.
  const int first =
      indexed == axis_range(indexed.front(), indexed.back() + 1) ? indexed.front() : 0;
  const int end = first + static_cast<int>(common.size());

  Selection result{kept, {}, {}};
  result.shape.insert(result.shape.begin() + first, common.begin(), common.end());
  std::vector<Expr> free = axes_of(result.shape);
  free.erase(free.begin() + first, free.begin() + end);
  auto next = free.begin();
  for (const int axis : all_axes(c.tensor(0))) {
    if (!indices[axis]) {
      result.map.indices.push_back(*next++);
      continue;
    }
    Value index = cast(*indices[axis], DType::I64);
    index = checked ? c.wrapped_index(*indices[axis], source[axis], ErrorKind::Index)
                    : where(index < 0, index + number(index, source[axis]), index);
    result.map.indices.push_back(
        index_operand(static_cast<int>(result.operands.size()), source[axis]));
    result.operands.push_back(
        placed_at(index, end - index.rank(), static_cast<int>(result.shape.size())));
  }
  return result;
}

Value read(Call& c, int indices, bool checked) {
  refuse_if(is_empty(c.tensor(0).shape()), "it indexes an empty tensor");
  const auto [shape, map, operands] = selection(c, indices, checked);
  return c.builder().reindex(c.tensor(0), shape, map, operands);
}

/// x[mask] = value, for one mask and a value that is the same for each selected position.
std::optional<Value> masked_put(Call& c) {
  const auto indices = c.tensors(1);
  const auto present = [](const auto& index) { return index.has_value(); };
  if (std::ranges::count_if(indices, present) != 1) return std::nullopt;
  const auto found = std::ranges::find_if(indices, present);
  if (!is_mask(**found)) return std::nullopt;
  const int first = static_cast<int>(found - indices.begin());
  const int trailing = c.rank() - first - (*found)->rank();
  Value value = c[2];
  while (value.rank() > 0 && value.size(0) == 1) value = select(value, 0, 0);
  if (trailing < 0 || value.rank() > trailing) return std::nullopt;
  if (part(c.shape(), first, c.rank() - trailing) != (*found)->shape()) return std::nullopt;
  const Value mask = placed_at(cast(**found, DType::Bool), first, c.rank());
  return where(mask, c.flag(3) ? c[0] + value : value, c[0]);
}

template <bool checked>
Value index_put(Call& c) {
  refuse_if(c.tensor(2).dtype() != c.dtype(), "the dtypes differ");
  if (const auto result = masked_put(c)) return *result;
  const auto [shape, map, operands] = selection(c, 1, checked);
  if (is_empty(shape)) return c.tensor(0);
  Value update = c.tensor(2);
  while (std::cmp_greater(update.rank(), shape.size())) update = select(update, 0, 0);
  for (int axis = 1; axis <= update.rank(); ++axis) {
    const Expr gap = update.size(-axis) - shape[shape.size() - axis];
    refuse_if(update.size(-axis) != 1 && c.builder().hint(gap) != 0, "the shapes do not match");
  }
  update = broadcast(update, shape);
  if (!c.flag(3)) return c.builder().scatter(c.tensor(0), update, map, operands);
  return c.builder().scatter(c[0], widen(update), map, operands, Op::Add);
}

Value masked_accumulate(Call& c) {
  const auto [shape, map, operands] = selection(c, 2, false);
  const Value update = broadcast(where(c.as(1, DType::Bool), c[3], 0), shape);
  return c.builder().scatter(c[0], update, map, operands, Op::Add);
}

/// A scatter along one axis: the index has the update's rank.
struct Writes {
  Value base;
  int axis;
  Value index;
  Value update;

  [[nodiscard]] Value assigned() const { return scatter(base, axis, index, update); }
  [[nodiscard]] Value combined(Op op) const {
    return scatter(widen(base), axis, index, widen(update), op);
  }

  [[nodiscard]] Value reduced(const std::string& how, bool include_base) const {
    const bool averages = how == "mean";
    refuse_if(!averages && how != "sum" && how != "add" && how != "prod" && how != "multiply" &&
                  how != "amax" && how != "amin",
              "the reduction is unknown");
    const Op op = how == "amax"                        ? Op::Maximum
                  : how == "amin"                      ? Op::Minimum
                  : how == "prod" || how == "multiply" ? Op::Mul
                                                       : Op::Add;
    Value start = widen(base);
    refuse_if(start.dtype() == DType::Bool && averages, "it does not take bool");
    if (!include_base) {
      const Op logical = op == Op::Add || op == Op::Maximum ? Op::Or : Op::And;
      const Scalar neutral = *identity(start.dtype() == DType::Bool ? logical : op, start.dtype());
      start = scatter(start, axis, index, constant(start, neutral, update.shape()));
    }
    const Value result = scatter(start, axis, index, widen(update), op);
    if (!averages) return result;
    const Value counts = scatter(constant(start, include_base ? 1.0 : 0.0, base.shape()), axis,
                                 index, constant(start, 1.0, update.shape()), Op::Add);
    return apply(is_float(start.dtype()) ? Op::Div : Op::FloorDivide,
                 {result, where(eq(counts, 0), 1, counts)});
  }
};

/// The arguments of scatter and its kin: an index for each element.
Writes element_writes(Call& c) {
  const Value base = at_least_1d(c.tensor(0));
  const int axis = c.axis(1);
  const Value index =
      c.checked_index(at_least_1d(c.tensor(2)), base.size(axis), ErrorKind::Runtime);
  const Shape shape = index.shape();
  if (!c.is_tensor(3) || is_empty(shape)) {
    return {base, axis, index,
            c.is_tensor(3) ? constant(base, 0.0, shape) : broadcast(c.fitting(3), shape)};
  }
  return {base, axis, index, reindex(at_least_1d(c.as(3, c.dtype())), shape, {axes_of(shape)})};
}

/// The arguments of index_add and its kin: an index for each slice.
Writes slice_writes(Call& c, ErrorKind kind, bool wraps = false) {
  const Value base = at_least_1d(c.tensor(0));
  const int axis = c.axis(1);
  const Value given = flatten(c.tensor(2));
  const Value index = wraps ? c.wrapped_index(given, base.size(axis), kind)
                            : c.checked_index(given, base.size(axis), kind);
  const Shape shape = with_extent(base.shape(), axis, index.size(0));
  const int rank = c.is_tensor(3) ? c.tensor(3).rank() : 0;
  refuse_if(rank != 0 && rank != base.rank(), "eager does not broadcast the source");
  return {base, axis, placed_at(index, axis, base.rank()), broadcast(c.fitting(3), shape)};
}

Value index_add(Call& c) {
  // Eager hands some cases to scatter_add, which raises another kind of error.
  const int axis = c.axis(1);
  const bool scatters = c.rank() > 1 && (axis == 0 || axis == c.rank() - 1) &&
                        c.tensor(2).dtype() == DType::I64 && is_literal(c[4], 1);
  Writes writes = slice_writes(c, scatters ? ErrorKind::Runtime : ErrorKind::Index);
  writes.update = widen(writes.update) * c[4];
  return writes.combined(Op::Add);
}

Value select_slices(Call& c) {
  const Value x = at_least_1d(c.tensor(0));
  const int axis = c.axis(1);
  // Eager has a separate kernel for axis 1, which raises another kind of error.
  const ErrorKind kind = axis == 1 ? ErrorKind::Runtime : ErrorKind::Index;
  return index_select(x, axis, c.checked_index(flatten(c.tensor(2)), x.size(axis), kind));
}

Value gather_elements(Call& c) {
  const Value x = at_least_1d(c.tensor(0));
  const int axis = c.axis(1);
  return gather(x, axis,
                c.checked_index(at_least_1d(c.tensor(2)), x.size(axis), ErrorKind::Runtime));
}

Value take(Call& c) {
  const Value x = flatten(c.tensor(0));
  return index_select(x, 0, c.wrapped_index(c.tensor(1), x.size(0), ErrorKind::Index));
}

Value put(Call& c) {
  const Value x = flatten(c.tensor(0));
  const Value index = c.wrapped_index(flatten(c.tensor(1)), x.size(0), ErrorKind::Index);
  const Writes writes{x, 0, index, flatten(c.as(2, c.dtype()))};
  return reshape(c.flag(3) ? writes.combined(Op::Add) : writes.assigned(), c.shape());
}

Value masked_scatter(Call& c) {
  refuse_if(c.tensor(1).dtype() != DType::Bool, "eager takes only a mask of bools");
  const Value mask = flatten(broadcast(c.as(1, DType::Bool), c.shape()));
  const Value source = flatten(c[2]);
  const Value taken = c.builder().scan(Op::Add, cast(mask, DType::I64), 0);
  c.require(taken <= number(taken, source.size(0)), ErrorKind::Runtime,
            "Number of elements of source < number of ones in mask");
  if (is_empty(source.shape())) return broadcast(c[0], c.shape());
  return where(reshape(mask, c.shape()), reshape(gather(source, 0, taken - 1), c.shape()), c[0]);
}

/// Repeats each position by its count. The number of results has to be given.
Value repeat_positions(Call& c) {
  refuse_if(!c.has(1) || is_empty(c.tensor(0).shape()), "the result's size depends on data");
  const Value counts = c.as(0, DType::I64);
  const Expr length = c.shape()[0];
  c.require(counts >= 0, ErrorKind::Runtime, "repeats can not be negative");
  c.require(eq(total(counts), number(counts, length)), ErrorKind::Runtime,
            "allocated size does not match required size");
  const Value ends =
      scatter(constant(counts, 0.0, {length + 1}), 0, c.builder().scan(Op::Add, counts, 0),
              constant(counts, 1.0, counts.shape()), Op::Add);
  return c.builder().scan(Op::Add, slice(ends, 0, 0, length), 0);
}

}  // namespace

Lowerings indexing_ops() {
  return {
      {"index.Tensor", [](Call& c) { return read(c, 1, true); }},
      {"_unsafe_index.Tensor", [](Call& c) { return read(c, 1, false); }},
      {"_unsafe_masked_index",
       [](Call& c) { return where(c.as(1, DType::Bool), widen(read(c, 2, false)), c[3]); }},
      {"index_put _index_put_impl", index_put<true>},
      {"_unsafe_index_put", index_put<false>},
      {"_unsafe_masked_index_put_accumulate", masked_accumulate},
      {"index_select", select_slices},
      {"gather", gather_elements},
      {"take", take},
      {"put", put},
      {"repeat_interleave.Tensor", repeat_positions},
      {"masked_scatter", masked_scatter},
      {"scatter.src scatter.value", [](Call& c) { return element_writes(c).assigned(); }},
      {"scatter_add", [](Call& c) { return element_writes(c).combined(Op::Add); }},
      {"scatter.reduce scatter.value_reduce",
       [](Call& c) { return element_writes(c).reduced(c.text(4), true); }},
      {"scatter_reduce.two",
       [](Call& c) { return element_writes(c).reduced(c.text(4), c.flag(5)); }},
      {"index_add", index_add},
      {"index_copy", [](Call& c) { return slice_writes(c, ErrorKind::Index).assigned(); }},
      {"index_fill.int_Scalar index_fill.int_Tensor",
       [](Call& c) { return slice_writes(c, ErrorKind::Index, true).assigned(); }},
      {"index_reduce",
       [](Call& c) { return slice_writes(c, ErrorKind::Index).reduced(c.text(4), c.flag(5)); }},
  };
}

}  // namespace braze::capture::aten
