#include "capture/cpp/trace.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <atomic>

#include "runtime/overlap.h"

namespace braze::capture {
namespace {

thread_local Trace* current_trace = nullptr;
std::atomic<std::uint64_t> traces_begun = 0;

Shape as_exprs(const std::vector<std::int64_t>& numbers) {
  return {numbers.begin(), numbers.end()};
}

}  // namespace

Trace::Trace(bool freezes_weights)
    : outer_(std::exchange(current_trace, this)),
      id_(++traces_begun),
      freezes_weights_(freezes_weights) {}

Trace::~Trace() { current_trace = outer_; }

Trace& Trace::current() {
  demand(current_trace != nullptr,
         "a Traced or a dynamic Size is of use only while braze::compile traces a function");
  return *current_trace;
}

Traced Trace::argument(TensorType type, Strides strides) {
  closed_.arguments.push_back(std::to_string(closed_.arguments.size()));
  return wrap(builder_.input(std::move(type), std::move(strides)));
}

Traced Trace::weight(const Tensor& tensor) {
  if (!weights_.contains(&tensor.view())) {
    demand(!has_negative_stride(tensor.view()),
           "a weight has the strides {}, but none may be negative", tensor.strides());
    closed_.weights.emplace_back(tensor);
    weights_[&tensor.view()] = builder_.input({tensor.dtype(), as_exprs(tensor.shape())},
                                              as_exprs(tensor.strides()), freezes_weights_);
  }
  return wrap(weights_.at(&tensor.view()));
}

ClosedGraph Trace::finish(std::span<const Traced> results) && {
  for (const Traced& result : results) {
    const Value value = value_of(result);
    builder_.output(value, row_major_strides(value.shape()));
  }
  closed_.graph = std::move(builder_).finish();
  return std::move(closed_);
}

Traced Trace::wrap(Value value) { return {current().id_, value.id}; }

Value Trace::value_of(const Traced& traced) {
  demand(traced.trace_ == current().id_, "a Traced has been kept from another trace");
  return {&current().builder_, traced.node_};
}

Size Trace::wrap(const Expr& expr) {
  if (expr.is_constant()) return expr.constant_term();
  current().sizes_.push_back(expr);
  return {current().id_, std::ssize(current().sizes_) - 1};
}

Expr Trace::expr_of(Size size) {
  if (size.trace_ == 0) return size.number_;
  demand(size.trace_ == current().id_, "a dynamic Size has been kept from another trace");
  return current().sizes_[size.number_];
}

bool Trace::is_not_negative(const Expr& margin) {
  const bool holds = builder_.hint(margin) >= 0;
  const Expr guard = holds ? margin : -margin - 1;
  if (!provably_le(0, guard) && std::ranges::count(closed_.guards, guard, &Guard::margin) == 0)
    closed_.guards.push_back({guard});
  return holds;
}

bool Trace::is_at_most(const Expr& a, const Expr& b) { return is_not_negative(b - a); }

bool Trace::are_equal(const Expr& a, const Expr& b) { return is_not_negative(min(a - b, b - a)); }

Expr Trace::settled(const Expr& extent) {
  if (is_at_most(2, extent)) return extent;
  const Expr now = builder_.hint(extent);
  are_equal(extent, now);
  return now;
}

Shape Trace::common_shape(std::string_view op, const Shape& a, const Shape& b) {
  for (auto x = a.rbegin(), y = b.rbegin(); x != a.rend() && y != b.rend(); ++x, ++y) {
    demand(*x == 1 || *y == 1 || are_equal(*x, *y), "{}: the shapes {} and {} do not broadcast", op,
           describe(a), describe(b));
  }
  return broadcast_shapes(a, b);
}

Traced Trace::lower(const std::string& op, std::vector<Argument> arguments, TensorType result) {
  builder_.set_origin({op, "", ""});
  const Strides strides = row_major_strides(result.shape);
  const std::optional<AtenResults> results =
      importer_.lower({op, std::move(arguments), {ResultInfo{std::move(result), strides, 0}}});
  if (!results) fail(ErrorKind::Unsupported, "{}: {}", op, importer_.refusal());
  return wrap(results->front().value().value);
}

std::string Trace::describe(const Shape& shape) const {
  std::vector<std::int64_t> sizes;
  for (const Expr& size : shape) sizes.push_back(builder_.hint(size));
  return fmt::format("{}", sizes);
}

std::string Trace::describe(Value value) const {
  return std::string(dtype_name(value.dtype())) + describe(value.shape());
}

Argument as_argument(const Traced& traced) { return as_argument(Trace::value_of(traced)); }

Argument as_argument(const std::optional<Traced>& traced) {
  return traced ? as_argument(*traced) : Argument{};
}

int checked_axis(std::string_view op, int axis, int rank) {
  demand(axis >= -rank && axis < rank, "{}: a tensor of {} axes has no axis {}", op, rank, axis);
  return axis < 0 ? axis + rank : axis;
}

}  // namespace braze::capture
