
#include "capture/cpp/trace.h"

namespace braze {

using namespace capture;

namespace {

Traced reduced(std::string_view name, std::string_view overload, const Traced& x,
               const Traced::Axes& axes, bool keep_axes, DType dtype) {
  const Value value = Trace::value_of(x);
  std::vector<bool> is_reduced(value.rank(), axes.empty());
  for (const int axis : axes) is_reduced[checked_axis(name, axis, value.rank())] = true;
  Shape shape;
  for (int axis = 0; axis < value.rank(); ++axis) {
    if (!is_reduced[axis] || keep_axes) shape.push_back(is_reduced[axis] ? 1 : value.size(axis));
  }
  return Trace::current().lower(fmt::format("aten.{}.{}", name, overload),
                                {as_argument(x), as_argument(axes)}, {dtype, shape});
}

DType sum_dtype(DType dtype) { return is_float(dtype) ? dtype : DType::I64; }

}  // namespace

Traced Traced::sum(const Axes& axes, bool keep_axes) const {
  return reduced("sum", "dim_IntList", *this, axes, keep_axes, sum_dtype(dtype()));
}

Traced Traced::mean(const Axes& axes, bool keep_axes) const {
  demand(is_float(dtype()), "mean: it takes floats, not {}", dtype_name(dtype()));
  return reduced("mean", "dim", *this, axes, keep_axes, dtype());
}

Traced Traced::amax(const Axes& axes, bool keep_axes) const {
  return reduced("amax", "default", *this, axes, keep_axes, dtype());
}

Traced Traced::amin(const Axes& axes, bool keep_axes) const {
  return reduced("amin", "default", *this, axes, keep_axes, dtype());
}

Traced Traced::argmax(int axis, bool keep_axis) const {
  return reduced("argmax", "default", *this, {axis}, keep_axis, DType::I64);
}

Traced Traced::cumsum(int axis) const {
  return Trace::current().lower("aten.cumsum.default",
                                {as_argument(*this), {Expr(checked_axis("cumsum", axis, rank()))}},
                                {sum_dtype(dtype()), Trace::value_of(*this).shape()});
}

}  // namespace braze
