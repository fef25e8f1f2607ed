#include "capture/onnx/call.h"

#include <fmt/ranges.h>

#include <algorithm>

namespace braze::capture::onnx {

Item::Item(Value tensor, DType logical)
    : value(tensor.dtype() == compute_dtype(logical) ? tensor : cast(tensor, logical)),
      dtype(logical) {}

Value Item::exact() const {
  demand(value.builder != nullptr, "a tensor is missing, or a sequence stands in its place");
  refuse_if(has_4_bits, "only dequantizing takes integers of 4 bits");
  return cast(value, dtype);
}

Call::Call(Scope& scope, const OnnxNode& node, Items inputs, SubgraphImporter import_subgraph)
    : scope(scope),
      node(node),
      import_subgraph(std::move(import_subgraph)),
      inputs_(std::move(inputs)) {}

DType Call::float_dtype() const {
  const auto holds_floats = [](const Item& x) { return x.exists() && is_float(x.dtype); };
  const auto found = std::ranges::find_if(inputs_, holds_floats);
  return found != inputs_.end() ? found->dtype : DType::F32;
}

const Item& Call::item(int i) {
  demand(has(i), "its input {} is missing", i);
  read_inputs_[i] = true;
  return inputs_[i];
}

Items Call::items(int first) {
  Items all;
  for (int i = first; i < input_count(); ++i) all.push_back(item(i));
  return all;
}

Value Call::tensor(int i) {
  const Item& input = item(i);
  return is_half(input.dtype) && !input.is_sequence ? input.value : input.exact();
}

Value Call::with_rank(int i, int rank) {
  const Value x = (*this)[i];
  demand(x.rank() == rank, "its input {} has {} axes, not {}", i, x.rank(), rank);
  return x;
}

Values Call::broadcast_inputs() {
  Shape shape = tensor(0).shape();
  for (int i = 1; i < input_count(); ++i) shape = sizes.common(shape, tensor(i).shape());
  Values all;
  for (int i = 0; i < input_count(); ++i) all.push_back(expanded((*this)[i], shape));
  return all;
}

Shape Call::exprs(Value x) {
  for (const Expr& extent : x.shape()) sizes.fixed(extent);
  Shape list;
  const Value flat = reshaped(cast(x, DType::I64), {sizes.hint(count(x))});
  demand(is_small(flat), "a list of sizes or axes is too long");
  for (const Element& element : scope.needed(flat))
    list.push_back(std::get<Fraction>(element).numerator);
  return list;
}

Integers Call::integers(int i) {
  Integers list;
  for (const Expr& each : exprs(i)) list.push_back(sizes.fixed(each));
  return list;
}

std::vector<double> Call::reals(int i) {
  const Value flat = reshaped(cast(tensor(i), DType::F64), {sizes.fixed(count(tensor(i)))});
  demand(is_small(flat), "a list of settings is too long");
  std::vector<double> list;
  for (const Element& element : scope.needed(flat)) {
    const auto* fraction = std::get_if<Fraction>(&element);
    list.push_back(fraction == nullptr ? std::get<double>(element)
                                       : static_cast<double>(sizes.fixed(fraction->numerator)) /
                                             static_cast<double>(fraction->denominator));
  }
  return list;
}

std::int64_t Call::positive(std::string_view name, std::optional<std::int64_t> fallback) {
  const std::int64_t value = integer(name, fallback);
  demand(value > 0 && value <= INT32_MAX, "its attribute {:?} is {}", name, value);
  return value;
}

bool Call::flag(std::string_view name, bool fallback) {
  const std::int64_t value = integer(name, fallback);
  demand(value == 0 || value == 1, "its attribute {:?} is {}", name, value);
  return value == 1;
}

int Call::choice(std::string_view name, std::initializer_list<std::string_view> choices) {
  const std::string given = text(name, std::string(*choices.begin()));
  const auto* found = std::ranges::find(choices, given);
  refuse_if(found == choices.end(), fmt::format("its {} is {:?}", name, given));
  return static_cast<int>(found - choices.begin());
}

DType Call::dtype(std::string_view name, std::optional<DType> fallback) {
  const std::int64_t code = integer(name, fallback ? std::optional(0) : std::nullopt);
  const auto known =
      code == 0 ? fallback : dtype_of(static_cast<OnnxType>(std::clamp(code, 0L, 99L)));
  refuse_if(!known, fmt::format("braze lacks ONNX's data type {}", code));
  return known.value();
}

void Call::ignore(std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) read_attributes_.emplace(name);
}

void Call::expect_off(std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names)
    refuse_if(integer(name, 0) != 0, fmt::format("it has {} set", name));
}

Value Call::expanded(Value x, const Shape& shape) {
  const Shape from = x.shape();
  if (from == shape) return x;
  const auto refuse_shape = [&] {
    fail(ErrorKind::InvalidArgument, "{} does not broadcast to {}", sizes.describe(from),
         sizes.describe(shape));
  };
  if (from.size() > shape.size()) refuse_shape();
  std::vector<Expr> at = axes_of(shape);
  at.erase(at.begin(), at.end() - x.rank());
  for (int k = 0; k < x.rank(); ++k) {
    const Expr& extent = shape[shape.size() - from.size() + k];
    const bool stays = from[k] != 1 && sizes.hint(from[k]) == sizes.hint(extent);
    if (!sizes.are_equal(from[k], stays ? extent : 1)) refuse_shape();
    if (!stays) at[k] = 0;
  }
  return reindex(x, shape, {at});
}

Value Call::reshaped(Value x, const Shape& shape) {
  if (!sizes.are_equal(count(x), checked_length(numel(shape)))) {
    fail(ErrorKind::InvalidArgument, "{} cannot take the shape {}", sizes.describe(x.shape()),
         sizes.describe(shape));
  }
  return sizes.hint(count(x)) == 0 ? constant(x, 0.0, shape) : reshape(x, shape);
}

Value Call::wrapped(Value index, const Expr& extent) {
  demand(is_integer(index.dtype()), "its indices are no integers");
  index = cast(index, DType::I64);
  const std::string message = fmt::format("{} {:?}: an index is out of range", node.op, node.name);
  const Value size = number(index, extent);
  const Elements* elements = scope.known(index);
  const auto is_fixed = [](const Element& each) { return scalar_of(each).has_value(); };
  if (elements != nullptr && (elements->size() == 1 || std::ranges::all_of(*elements, is_fixed))) {
    if (elements->empty()) return index;
    Expr low = std::get<Fraction>(elements->front()).numerator, high = low;
    for (const Element& each : *elements) {
      low = sizes.smaller(low, std::get<Fraction>(each).numerator);
      high = sizes.larger(high, std::get<Fraction>(each).numerator);
    }
    if (!sizes.is_at_most(-extent, low) || sizes.is_at_most(extent, high))
      fail(ErrorKind::Index, "an index is out of range");
    if (sizes.is_at_most(0, low)) return index;
  } else {
    const Value is_inside = (index >= 0 - size) & (index < size);
    if (scope.checked.insert(is_inside.id).second)
      builder.require(is_inside, ErrorKind::Index, message);
  }
  return where(index < 0, index + size, index);
}

Value Call::aten(const std::string& op, std::vector<Argument> arguments, const TensorType& type) {
  const std::optional<AtenResults> results = scope.aten.lower(
      {"aten." + op, std::move(arguments), {ResultInfo{type, row_major_strides(type.shape), 0}}});
  if (!results) refuse(scope.aten.refusal());
  return results->front().value().value;
}

void Call::refuse_unread() const {
  for (const auto& [name, attribute] : node.attributes) {
    if (!read_attributes_.contains(name)) refuse(fmt::format("it has the attribute {:?}", name));
  }
  for (int i = 0; i < input_count(); ++i) {
    if (has(i) && !read_inputs_[i]) refuse(fmt::format("it has an input at position {}", i));
  }
}

int checked_axis(std::int64_t axis, int rank) {
  demand(axis >= -rank && axis < rank, "a tensor of {} axes has no axis {}", rank, axis);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Axes checked_axes(const Integers& axes, int rank) {
  Axes distinct;
  for (const std::int64_t given : axes) {
    const int axis = checked_axis(given, rank);
    demand(std::ranges::count(distinct, axis) == 0, "the axes {} repeat one", axes);
    distinct.push_back(axis);
  }
  return distinct;
}

}  // namespace braze::capture::onnx
