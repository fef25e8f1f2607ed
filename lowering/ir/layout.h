#pragma once

#include <optional>
#include <vector>

#include "lowering/ir/estimates.h"

namespace braze::lowering {

/// Axes from the outermost in memory to the innermost.
using AxisOrder = std::vector<int>;

AxisOrder row_major_order(std::size_t rank);
AxisOrder channels_last_order(std::size_t rank);
/// The order in which `offset` walks memory as `variables` advance. A variable that does not move
/// it keeps its place.
AxisOrder order_of(const Expr& offset, std::span<const Expr> variables, const Estimates& estimates);
AxisOrder order_of(const Shape& shape, const Strides& strides, const Estimates& estimates);

Strides dense_strides(const Shape& shape, const AxisOrder& order);
/// True if the tensor is laid out by `strides`; those of axes with one element do not matter.
bool has_strides(const TensorRef& tensor, const Strides& strides);

bool has_unit_stride(const TensorRef& tensor, std::size_t axis);
/// True if rows or columns are contiguous, and do not overlap.
bool is_matrix(const TensorRef& tensor);

/// The offset of the element at `position`.
Expr offset_of(const TensorRef& tensor, std::span<const Expr> position);
/// `view` applied to its source in memory, if strides can describe the result.
std::optional<TensorRef> strided_view(const TensorRef& source, const Node& view);

}  // namespace braze::lowering
