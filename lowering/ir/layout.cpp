#include "lowering/ir/layout.h"

#include <algorithm>
#include <ranges>

namespace braze::lowering {

AxisOrder row_major_order(std::size_t rank) { return axis_range(0, static_cast<int>(rank)); }

AxisOrder channels_last_order(std::size_t rank) {
  AxisOrder order = row_major_order(rank);
  if (rank > 2) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

AxisOrder order_of(const Expr& offset, std::span<const Expr> variables,
                   const Estimates& estimates) {
  AxisOrder order = row_major_order(variables.size());
  std::vector<double> steps;
  AxisOrder moving;
  for (const int axis : order) {
    steps.push_back(estimates.step(offset, variables[axis]));
    if (steps.back() > 0) moving.push_back(axis);
  }
  std::ranges::stable_sort(moving, std::greater(), [&](int axis) { return steps[axis]; });
  auto next = moving.begin();
  for (int& axis : order) axis = steps[axis] > 0 ? *next++ : axis;
  return order;
}

AxisOrder order_of(const Shape& shape, const Strides& strides, const Estimates& estimates) {
  const std::vector<Expr> axes = axes_of(shape);
  return order_of(linear_offset(axes, strides), axes, estimates);
}

Strides dense_strides(const Shape& shape, const AxisOrder& order) {
  Strides strides(shape.size());
  Expr stride = 1;
  for (const auto& axis : std::views::reverse(order)) {
    strides[axis] = stride;
    stride *= shape[axis];
  }
  return strides;
}

bool has_strides(const TensorRef& tensor, const Strides& strides) {
  for (std::size_t k = 0; k < strides.size(); ++k) {
    if (tensor.type.shape[k] != 1 && tensor.strides[k] != strides[k]) return false;
  }
  return true;
}

bool has_unit_stride(const TensorRef& tensor, std::size_t axis) {
  return tensor.strides[axis] == 1 || tensor.type.shape[axis] == 1;
}

bool is_matrix(const TensorRef& tensor) {
  const auto runs_along = [&](std::size_t fast, std::size_t slow) {
    return has_unit_stride(tensor, fast) &&
           (tensor.type.shape[slow] == 1 ||
            provably_le(tensor.type.shape[fast], tensor.strides[slow]));
  };
  const std::size_t last = tensor.strides.size() - 1;
  return runs_along(last, last - 1) || runs_along(last - 1, last);
}

Expr offset_of(const TensorRef& tensor, std::span<const Expr> position) {
  return tensor.offset + linear_offset(position, tensor.strides);
}

std::optional<TensorRef> strided_view(const TensorRef& source, const Node& view) {
  TensorRef result{
      source.buffer, offset_of(source, view.as<node::Reindex>()->map.indices), view.type, {}};
  for (const Expr& axis : axes_of(view.type.shape)) {
    const auto stride = result.offset.stride_along(axis);
    if (!stride || stride->uses(AtomKind::Axis) || !provably_le(0, *stride)) return std::nullopt;
    result.offset = result.offset - *stride * axis;
    result.strides.push_back(*stride);
  }
  return result;
}

}  // namespace braze::lowering
