#include "capture/cpp/shape_history.h"

#include <algorithm>
#include <numeric>

namespace braze::capture {
namespace {

constexpr std::int64_t kVaried = -1;
constexpr std::int64_t kLeastDynamicExtent = 2;

void note_changes(std::vector<std::int64_t>& seen, const std::vector<std::int64_t>& now) {
  for (std::size_t axis = 0; axis < now.size(); ++axis) {
    if (seen[axis] != now[axis]) seen[axis] = kVaried;
  }
}

/// A stride that follows from the extents inside it needs no symbol of its own.
Strides strides_of(const Layout& now, const Layout& seen, const Shape& shape, Builder& builder) {
  Strides strides = row_major_strides(shape);
  if (now.empty()) return strides;
  std::vector<int> order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int axis) { return now.strides[axis]; });
  Expr dense = 1;
  for (const int axis : order) {
    const std::int64_t stride = now.strides[axis];
    if (now.sizes[axis] == 1) continue;
    strides[axis] = stride == builder.hint(dense)                 ? dense
                    : stride > 0 && seen.strides[axis] == kVaried ? builder.symbol(stride, 1)
                                                                  : Expr(stride);
    if (stride > 0) dense = strides[axis] * shape[axis];
  }
  return strides;
}

}  // namespace

std::vector<Traced> ShapeHistory::declare(std::span<const DLTensor> arguments, Trace& trace) {
  std::vector<int> ranks;
  std::vector<Layout> layouts;
  for (const DLTensor& tensor : arguments) {
    ranks.push_back(tensor.ndim);
    layouts.push_back(layout_of(tensor));
  }
  std::vector<Layout>& seen = seen_.try_emplace(ranks, layouts).first->second;

  std::map<std::int64_t, Expr> symbols;  // Extents that are equal now are taken to stay so.
  std::vector<Traced> traced;
  for (std::size_t k = 0; k < layouts.size(); ++k) {
    const Layout& now = layouts[k];
    note_changes(seen[k].sizes, now.sizes);
    note_changes(seen[k].strides, now.strides);
    Shape shape;
    for (const std::int64_t size : now.sizes) {
      const bool is_dynamic = seen[k].sizes[shape.size()] == kVaried && size >= kLeastDynamicExtent;
      if (is_dynamic && !symbols.contains(size))
        symbols[size] = trace.builder().symbol(size, kLeastDynamicExtent);
      shape.push_back(is_dynamic ? symbols[size] : Expr(size));
    }
    traced.push_back(
        trace.argument({now.dtype, shape}, strides_of(now, seen[k], shape, trace.builder())));
  }
  return traced;
}

}  // namespace braze::capture
