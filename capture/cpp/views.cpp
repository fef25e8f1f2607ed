#include <algorithm>

#include "capture/cpp/trace.h"
#include "capture/values/axes.h"

namespace braze {

using namespace capture;

namespace {

Shape shape_of(std::string_view op, const Sizes& sizes) {
  Shape shape;
  for (const Size size : sizes) {
    demand(size >= 0, "{}: an extent is {}", op, size >= 0 ? 0 : size.value());
    shape.push_back(Trace::current().settled(Trace::expr_of(size)));
  }
  return shape;
}

/// A slice's bound, as Python reads it.
Size clamped(Size position, Size extent) {
  if (position < 0) return position + extent < 0 ? 0 : position + extent;
  return position <= extent ? position : extent;
}

}  // namespace

Traced::Traced(const Tensor& weight) : Traced(Trace::current().weight(weight)) {}

DType Traced::dtype() const { return Trace::value_of(*this).dtype(); }
int Traced::rank() const { return Trace::value_of(*this).rank(); }

Size Traced::size(int axis) const {
  return Trace::wrap(Trace::value_of(*this).size(checked_axis("size", axis, rank())));
}

Sizes Traced::shape() const {
  Sizes sizes;
  for (const Expr& extent : Trace::value_of(*this).shape()) sizes.push_back(Trace::wrap(extent));
  return sizes;
}

Traced Traced::to(DType dtype) const {
  return Trace::wrap(aten::cast(Trace::value_of(*this), dtype));
}

Traced Traced::reshape(const Sizes& shape) const {
  Trace& trace = Trace::current();
  const Value x = Trace::value_of(*this);
  const Size count = Trace::wrap(aten::count(x));
  Sizes sizes = shape;
  const auto open = std::ranges::find_if(sizes, [](Size size) { return size == -1; });
  if (open != sizes.end()) {
    *open = 1;
    const Size others = Trace::wrap(numel(shape_of("reshape", sizes)));
    demand(others > 0, "reshape: beside an extent of 0, -1 could be anything");
    *open = count / others;
  }
  const Shape wanted = shape_of("reshape", sizes);
  demand(Trace::wrap(numel(wanted)) == count, "reshape: {} cannot become {}", trace.describe(x),
         trace.describe(wanted));
  return trace.lower("aten.view.default", {as_argument(x)}, {dtype(), wanted});
}

Traced Traced::expand(const Sizes& shape) const {
  Trace& trace = Trace::current();
  const Value x = Trace::value_of(*this);
  const Shape wanted = shape_of("expand", shape);
  const Shape common = trace.common_shape("expand", x.shape(), wanted);
  const auto agree = [&](const Expr& a, const Expr& b) { return trace.are_equal(a, b); };
  demand(std::ranges::equal(common, wanted, agree), "expand: {} cannot become {}",
         trace.describe(x), trace.describe(wanted));
  return Trace::wrap(aten::broadcast(x, wanted));
}

Traced Traced::permute(const Axes& order) const {
  const Value x = Trace::value_of(*this);
  Axes axes;
  for (const int axis : order) axes.push_back(checked_axis("permute", axis, rank()));
  demand(std::ranges::is_permutation(axes, aten::all_axes(x)),
         "permute: the order must name each of {} axes once", rank());
  return Trace::wrap(aten::permute(x, axes));
}

Traced Traced::transpose(int a, int b) const {
  return Trace::wrap(aten::transpose(Trace::value_of(*this), checked_axis("transpose", a, rank()),
                                     checked_axis("transpose", b, rank())));
}

Traced Traced::unsqueeze(int axis) const {
  return Trace::wrap(
      aten::unsqueeze(Trace::value_of(*this), checked_axis("unsqueeze", axis, rank() + 1)));
}

Traced Traced::slice(int axis, Size start, std::optional<Size> end, std::int64_t step) const {
  demand(step > 0, "slice: the step is {}, but must be positive", step);
  axis = checked_axis("slice", axis, rank());
  const Size first = clamped(start, size(axis));
  const Size last = end ? clamped(*end, size(axis)) : size(axis);
  const Size count = last <= first ? 0 : (last - first - 1) / step + 1;
  const Value x = Trace::value_of(*this);
  Trace& trace = Trace::current();
  const Shape shape = aten::with_extent(x.shape(), axis, trace.settled(Trace::expr_of(count)));
  return trace.lower("aten.slice.Tensor",
                     {as_argument(x), {Expr(axis)}, {Trace::expr_of(first)}, {}, {Expr(step)}},
                     {dtype(), shape});
}

Traced Traced::select(int axis, Size position) const {
  axis = checked_axis("select", axis, rank());
  const Size from_start = position < 0 ? position + size(axis) : position;
  if (from_start < 0 || from_start >= size(axis)) {
    fail(ErrorKind::Index, "select: an axis of {} has no position {}", size(axis).value(),
         position.value());
  }
  return Trace::wrap(aten::select(Trace::value_of(*this), axis, Trace::expr_of(from_start)));
}

Traced full(const Sizes& shape, double value, DType dtype) {
  return Trace::current().lower("aten.full.default", {{}, {value}},
                                {dtype, shape_of("full", shape)});
}

Traced arange(Size count) {
  return Trace::wrap(aten::iota(Trace::current().builder(), shape_of("arange", {count})[0]));
}

Traced concat(const std::vector<Traced>& parts, int axis) {
  demand(!parts.empty(), "concat: there are no parts");
  Trace& trace = Trace::current();
  const Value first = Trace::value_of(parts[0]);
  axis = checked_axis("concat", axis, first.rank());
  Shape shape = aten::with_extent(first.shape(), axis, 0);
  Argument::List list;
  for (const Traced& part : parts) {
    const Value x = Trace::value_of(part);
    bool fits = x.rank() == first.rank() && x.dtype() == first.dtype();
    for (int k = 0; fits && k < x.rank(); ++k)
      fits = k == axis || trace.are_equal(x.size(k), first.size(k));
    demand(fits, "concat: {} does not fit beside {}", trace.describe(x), trace.describe(first));
    shape[axis] += x.size(axis);
    list.push_back(as_argument(x));
  }
  return trace.lower("aten.cat.default", {{list}, {Expr(axis)}}, {first.dtype(), shape});
}

}  // namespace braze
