#include <algorithm>

#include "capture/aten/lowering.h"
#include "capture/aten/windows.h"

namespace braze::capture::aten {
namespace {

// Each map below takes the axes of a view of shape `shape` to positions in a base of shape `base`.
// It serves the view, the write into the view, and the view's gradient. The view's settings are the
// arguments from `first` on.
using ViewMap = IndexMap (*)(Call& c, int first, const Shape& base, const Shape& shape);

int rank_of(const Shape& shape) { return static_cast<int>(shape.size()); }

IndexMap slice_map(Call& c, int first, const Shape& base, const Shape& shape) {
  const int axis = c.axis(first, rank_of(base));
  // A start past the end needs no clamp: it leaves the view empty.
  const Expr start = c.has(first + 1) ? max(from_start(c.expr(first + 1), base[axis]), 0) : 0;
  std::vector<Expr> at = axes_of(shape);
  at.at(axis) = start + at.at(axis) * c.expr(first + 3);
  return {at};
}

IndexMap select_map(Call& c, int first, const Shape& base, const Shape& shape) {
  const int axis = c.axis(first, rank_of(base));
  Expr position = from_start(c.expr(first + 1), base[axis]);
  if (!provably_le(0, position) || !provably_lt(position, base[axis])) {
    c.checked_index(c.builder().index(position), base[axis], ErrorKind::Index);
    position = max(min(position, base[axis] - 1), 0);
  }
  std::vector<Expr> at = axes_of(shape);
  at.insert(at.begin() + axis, position);
  return {at};
}

IndexMap diagonal_map(Call& c, int first, const Shape& base, const Shape& shape) {
  const Expr offset = c.expr(first);
  const int rows = c.axis(first + 1, rank_of(base));
  const int columns = c.axis(first + 2, rank_of(base));
  const std::vector<Expr> at = axes_of(shape);
  IndexMap map;
  for (int axis = 0, next = 0; axis < rank_of(base); ++axis) {
    map.indices.push_back(axis == rows      ? at.back() + max(-offset, 0)
                          : axis == columns ? at.back() + max(offset, 0)
                                            : at.at(next++));
  }
  return map;
}

IndexMap unfold_map(Call& c, int first, const Shape& base, const Shape& shape) {
  if (base.empty()) return {};
  const int axis = c.axis(first, rank_of(base));
  std::vector<Expr> at = axes_of(shape);
  at[axis] = at[axis] * c.expr(first + 2) + at.back();
  at.pop_back();
  return {at};
}

template <ViewMap map>
Value view(Call& c) {
  return reindex(c.tensor(0), c.shape(), map(c, 1, c.tensor(0).shape(), c.shape()));
}

template <ViewMap map>
Value write(Call& c, Value base, Value update) {
  if (is_empty(update.shape())) return base;
  return c.builder().scatter(base, update, map(c, 2, base.shape(), update.shape()));
}

template <ViewMap map>
Value update(Call& c) {
  return write<map>(c, c.tensor(0), c.as(1, c.dtype()));
}

template <ViewMap map>
Value gradient(Call& c) {
  return write<map>(c, c.filled(0), c.tensor(0));
}

Value slice_backward(Call& c) {
  if (c.expr(5) != 1) return gradient<slice_map>(c);
  // Padding fuses into its readers, where a scatter would not.
  const int axis = c.axis(2, c.rank());
  std::vector<Expr> at = axes_of(c.shape());
  at[axis] = at[axis] - max(from_start(c.expr(3), c.shape()[axis]), 0);
  return reindex(c.tensor(0), c.shape(), {at, {at[axis], c.tensor(0).size(axis) - 1 - at[axis]}});
}

Value unfold_backward(Call& c) {
  if (c.rank() == 0 || is_empty(c.tensor(0).shape())) return gradient<unfold_map>(c);
  const int axis = c.axis(2, c.rank());
  const int last = c.rank() - 1;
  Shape source = c.shape();
  std::swap(source[axis], source[last]);
  const Sliding sliding{{c.expr(3)}, {c.expr(4)}, {0}, {1}};
  return transpose(sum_of_taps(transpose(c[0], axis, last), source, sliding), axis, last);
}

Value diag_embed(Call& c) {
  return c.builder().scatter(c.filled(0), c.tensor(0),
                             diagonal_map(c, 1, c.shape(), c.tensor(0).shape()));
}

Values split(Call& c) {
  const int axis = c.axis(2);
  Values parts;
  Expr start = 0;
  for (int i = 0; i < c.result_count(); ++i) {
    parts.push_back(slice(c.tensor(0), axis, start, c.shape(i)[axis]));
    start += c.shape(i)[axis];
  }
  return parts;
}

Values unbind(Call& c) {
  Values parts;
  for (int i = 0; i < c.result_count(); ++i) parts.push_back(select(c.tensor(0), c.axis(1), i));
  return parts;
}

Value reinterpret(Call& c) {
  const Value x = c.tensor(0);
  if (x.dtype() == c.dtype()) return x;
  refuse_if(byte_size(x.dtype()) != byte_size(c.dtype()), "the dtypes differ in width");
  refuse_if(c.dtype() == DType::Bool, "bytes other than 0 and 1 are not bools");
  return c.builder().bitcast(x, c.dtype());
}

/// The elements of a tensor's owner, in the order of eager's memory.
struct Storage {
  Value elements;
  Expr offset;

  /// Where the elements of a strided view lie.
  IndexMap map(Call& c, const Shape& shape, const Strides& strides, const Expr& start) const {
    const Expr first = start - offset;
    Expr last = first;
    for (std::size_t i = 0; i < shape.size(); ++i) last += (shape[i] - 1) * strides[i];
    const Expr position = first + linear_offset(axes_of(shape), strides);
    const Expr size = count(elements);
    if (provably_le(0, first) && provably_lt(last, size)) return {{position}};
    const Expr margin = min(first, size - 1 - last);
    refuse_if(c.builder().hint(margin) < 0, "it reaches storage outside the graph's tensors");
    c.require(c.builder().index(margin) >= 0, ErrorKind::Runtime,
              "as_strided: the view is out of bounds of the storage");
    return {{max(min(position, size - 1), 0)}};
  }
};

Storage storage_of(Call& c) {
  const Placed& owner = c.placed(0).owner;
  refuse_if(owner.value.dtype() != c.dtype(), "the storage has another dtype");
  // An expanded axis adds nothing to the storage.
  Value value = owner.value;
  for (const int axis : all_axes(value)) {
    if (owner.strides[axis] == 0) value = slice(value, axis, 0, 1);
  }
  Axes order = all_axes(value);
  std::ranges::stable_sort(order, std::less{},
                           [&](int axis) { return c.builder().hint(owner.strides[axis]); });
  Expr dense = 1;
  for (const int axis : order) {
    refuse_if(value.size(axis) != 1 && owner.strides[axis] != dense,
              "the graph has only a part of the storage");
    dense *= value.size(axis);
  }
  std::ranges::reverse(order);
  return {flatten(permute(value, order)), owner.offset};
}

Value as_strided(Call& c) {
  const AtenTensor& x = c.placed(0);
  const Expr start = c.has(3) ? c.expr(3) : x.offset;
  if (c.shape() == x.value.shape() && c.exprs(2) == x.strides && start == x.offset) return x.value;
  const Storage storage = storage_of(c);
  return reindex(storage.elements, c.shape(), storage.map(c, c.shape(), c.exprs(2), start));
}

Value as_strided_scatter(Call& c) {
  const AtenTensor& x = c.placed(0);
  const Value update = c.as(1, c.dtype());
  if (is_empty(update.shape())) return x.value;
  const Storage storage = storage_of(c);
  const IndexMap target =
      storage.map(c, update.shape(), c.exprs(3), c.has(4) ? c.expr(4) : x.offset);
  return reindex(c.builder().scatter(storage.elements, update, target), c.shape(),
                 storage.map(c, c.shape(), x.strides, x.offset));
}

}  // namespace

Lowerings view_ops() {
  return {
      {"alias alias_copy detach detach_copy lift_fresh lift_fresh_copy squeeze squeeze_copy "
       "squeeze.dim squeeze_copy.dim squeeze.dims squeeze_copy.dims unsqueeze unsqueeze_copy",
       [](Call& c) { return c.tensor(0); }},
      {"view view_copy _unsafe_view _reshape_alias _reshape_alias_copy _reshape_copy",
       [](Call& c) { return reshape(c.tensor(0), c.shape()); }},
      {"view.dtype view_copy.dtype", reinterpret},
      {"expand expand_copy", [](Call& c) { return broadcast(c.tensor(0), c.shape()); }},
      {"permute permute_copy", [](Call& c) { return permute(c.tensor(0), c.axes(1)); }},
      {"transpose.int transpose_copy.int",
       [](Call& c) { return transpose(c.tensor(0), c.axis(1), c.axis(2)); }},
      {"t t_copy", [](Call& c) { return transposed(c.tensor(0)); }},
      {"slice.Tensor slice_copy.Tensor", view<slice_map>},
      {"select.int select_copy.int", view<select_map>},
      {"diagonal diagonal_copy", view<diagonal_map>},
      {"unfold unfold_copy", view<unfold_map>},
      {"split.Tensor split_copy.Tensor unsafe_split.Tensor split_with_sizes split_with_sizes_copy "
       "unsafe_split_with_sizes",
       split},
      {"unbind.int unbind_copy.int", unbind},
      {"as_strided as_strided_copy", as_strided},
  };
}

Lowerings view_update_ops() {
  return {
      {"slice_scatter", update<slice_map>},
      {"select_scatter", update<select_map>},
      {"diagonal_scatter", update<diagonal_map>},
      {"as_strided_scatter", as_strided_scatter},
      {"slice_backward", slice_backward},
      {"select_backward", gradient<select_map>},
      {"diagonal_backward", gradient<diagonal_map>},
      {"unfold_backward", unfold_backward},
      {"diag_embed", diag_embed},
  };
}

}  // namespace braze::capture::aten
