#pragma once

#include <optional>
#include <vector>

#include "capture/values/math.h"

// Views, gathers and reductions in the forms that lowerings need. Axes are never negative.
namespace braze::capture::aten {

using Axes = std::vector<int>;
using Values = std::vector<Value>;

inline Axes all_axes(Value x) { return axis_range(0, x.rank()); }
Axes axes_except(Value x, int axis);
/// The number of elements, in all or along `axes`.
inline Expr count(Value x) { return numel(x.shape()); }
Expr count(Value x, const Axes& axes);
Shape with_extent(Shape shape, int axis, const Expr& extent);
Shape joined(Shape front, const Shape& back);
/// The entries from `first` up to `end`.
Shape part(const Shape& shape, int first, int end);
/// 1 where `value` is positive, else 0.
Expr if_positive(const Expr& value);
/// A position that counts from the end where it is negative.
Expr from_start(const Expr& position, const Expr& extent);

Value reindex(Value x, Shape shape, IndexMap map, Scalar fill = std::int64_t{0});
inline Value reshape(Value x, Shape shape) { return x.builder->reshape(x, std::move(shape)); }
inline Value flatten(Value x) { return reshape(x, {count(x)}); }
inline Value at_least_1d(Value x) { return x.rank() == 0 ? reshape(x, {1}) : x; }
inline Value broadcast(Value x, const Shape& shape) { return x.builder->broadcast(x, shape); }
inline Value permute(Value x, const Axes& order) { return x.builder->permute(x, order); }
Value transpose(Value x, int a, int b);

Value slice(Value x, int axis, const Expr& start, const Expr& extent);
Value select(Value x, int axis, const Expr& position);
/// Adds axes of extent 1, so that those of `x` start at `axis` of `rank`.
Value placed_at(Value x, int axis, int rank);
Value unsqueeze(Value x, int axis);
/// Each element's int64 position along `axis`.
Value positions(Value x, int axis);
/// 0, 1, ..., extent - 1 as int64.
Value iota(Builder& builder, const Expr& extent);

/// result[i, j, k] = x[i, index[i, j, k], k], for axis 1.
Value gather(Value x, int axis, Value index);
/// result[i, j..., k] = x[i, index[j...], k], for axis 1.
Value index_select(Value x, int axis, Value index);
/// base[i, index[i, j, k], k] = update[i, j, k], for axis 1. The index is broadcast to the update.
Value scatter(Value base, int axis, Value index, Value update,
              std::optional<Op> combine = std::nullopt);

/// These keep the reduced axes, with extent 1.
Value reduce(Op op, Value x, const Axes& axes);
inline Value sum(Value x, const Axes& axes) { return reduce(Op::Add, x, axes); }
inline Value mean(Value x, const Axes& axes) { return sum(x, axes) / number(x, count(x, axes)); }
/// The 0-d sum of all elements.
inline Value total(Value x) { return reshape(sum(x, all_axes(x)), {}); }

}  // namespace braze::capture::aten
