#include "capture/aten/call.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

namespace braze::capture::aten {
namespace {

int category(DType dtype) { return is_float(dtype) ? 2 : static_cast<int>(is_integer(dtype)); }

DType promote(DType a, DType b) {
  if (a == b) return a;
  if (category(a) != category(b)) return category(a) > category(b) ? a : b;
  if (byte_size(a) > byte_size(b)) std::swap(a, b);
  if (is_float(a)) return is_half(b) ? DType::F32 : b;
  refuse_if((is_unsigned(a) && a != DType::U8) || (is_unsigned(b) && b != DType::U8),
            "wide unsigned dtypes do not promote");
  return byte_size(b) == 1 ? DType::I16 : b;
}

bool fits(double value, DType dtype) {
  if (dtype == DType::Bool || dtype == DType::I64 || dtype == DType::U64) {
    return dtype == DType::Bool || std::abs(value) <= 0x1p63;
  }
  if (is_float(dtype)) {
    return !std::isfinite(value) || std::isfinite(to_double(convert(value, dtype)));
  }
  const double high = to_double(highest(dtype));
  return value <= high && value >= (is_unsigned(dtype) ? -high : to_double(lowest(dtype)));
}

int wrap_axis(std::int64_t axis, int rank) {
  rank = std::max(rank, 1);
  refuse_if(axis < -rank || axis >= rank, "an axis is out of range");
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

std::int64_t known(const Expr& value) {
  refuse_if(!value.is_constant(), "an argument is symbolic");
  return value.constant_term();
}

}  // namespace

void refuse(std::string_view reason) { fail(ErrorKind::Unsupported, "{}", reason); }

void refuse_if(bool condition, std::string_view reason) {
  if (condition) refuse(reason);
}

template <class Kind>
const Kind* Call::find(int i) const {
  if (std::cmp_greater_equal(i, call_->arguments.size())) return nullptr;
  return std::get_if<Kind>(&call_->arguments[i].value);
}

template <class Kind>
const Kind& Call::get(int i) const {
  const Kind* found = find<Kind>(i);
  if (found == nullptr) fail(ErrorKind::Unsupported, "argument {} is of an unexpected kind", i);
  return *found;
}

Value Call::random_bits(const Shape& shape) const {
  for (const Argument& argument : call_->arguments) {
    refuse_if(std::holds_alternative<OpaqueArgument>(argument.value), "it has its own generator");
  }
  return importer_->random_bits(shape);
}

bool Call::wants(int result) const { return result < result_count() && call_->results[result]; }

const ResultInfo& Call::result(int result) const {
  refuse_if(!wants(result), "a result is missing");
  return *call_->results[result];
}

Value Call::filled(double value, int result) const {
  return builder().literal(convert(value, dtype(result)), dtype(result), shape(result));
}

bool Call::has(int i) const {
  return std::cmp_less(i, call_->arguments.size()) && find<std::monostate>(i) == nullptr;
}

bool Call::is_tensor(int i) const { return find<AtenTensor>(i) != nullptr; }
bool Call::is_int(int i) const { return find<Expr>(i) != nullptr; }

bool Call::is_constant(int i) const {
  return find<bool>(i) != nullptr || find<double>(i) != nullptr ||
         (is_int(i) && expr(i).is_constant());
}

std::optional<Value> Call::optional_wide(int i) const {
  return has(i) ? std::optional(wide(i)) : std::nullopt;
}

Value Call::as(int i, DType dtype) const {
  if (is_tensor(i)) return cast(tensor(i), dtype);
  if (const auto* runtime = find<RuntimeFloat>(i)) return cast(runtime->value, dtype);
  if (!is_constant(i)) return cast(builder().index(expr(i)), dtype);
  const Scalar value = is_int(i) ? Scalar{integer(i)} : Scalar{real(i)};
  return builder().literal(convert(value, dtype), dtype);
}

Complex Call::as_complex(int i, DType dtype) const {
  if (const auto* number = find<std::complex<double>>(i))
    return {builder().literal(number->real(), dtype), builder().literal(number->imag(), dtype)};
  const Value real = as(i, dtype);
  const std::optional<Value> imag = is_tensor(i) ? placed(i).imag : std::nullopt;
  return {real, imag ? cast(*imag, dtype) : constant(real, 0.0, real.shape())};
}

Value Call::fitting(int i) const {
  refuse_if(is_constant(i) && !fits(real(i), dtype()), "a number overflows the dtype");
  return as(i, dtype());
}

DType Call::common_dtype(std::initializer_list<int> arguments) const {
  // Numbers, 0-d tensors and other tensors: a weaker group counts only if its category is higher.
  std::array<std::optional<DType>, 3> groups;
  for (const int i : arguments) {
    const int group = is_tensor(i) ? 1 + static_cast<int>(tensor(i).rank() > 0) : 0;
    const DType dtype = is_tensor(i)               ? tensor(i).dtype()
                        : is_int(i)                ? DType::I64
                        : find<bool>(i) != nullptr ? DType::Bool
                                                   : call_->default_float;
    groups[group] = promote(groups[group].value_or(dtype), dtype);
  }
  DType common = DType::Bool;
  for (const auto& group : groups) {
    if (group && category(*group) >= category(common)) common = *group;
  }
  return common;
}

const AtenTensor& Call::placed(int i) const { return get<AtenTensor>(i); }

std::vector<std::optional<Value>> Call::tensors(int i) const {
  std::vector<std::optional<Value>> values;
  for (const Argument& entry : get<Argument::List>(i)) {
    const auto* tensor = std::get_if<AtenTensor>(&entry.value);
    refuse_if(tensor == nullptr && !std::holds_alternative<std::monostate>(entry.value),
              "a list holds something other than tensors");
    values.push_back(tensor != nullptr ? std::optional(tensor->value) : std::nullopt);
  }
  return values;
}

bool Call::flag(int i) const { return has(i) && integer(i) != 0; }

Expr Call::expr(int i) const {
  const bool* truth = find<bool>(i);
  return truth != nullptr ? Expr(*truth) : get<Expr>(i);
}

std::int64_t Call::integer(int i) const { return known(expr(i)); }

double Call::real(int i) const {
  const auto* value = find<double>(i);
  return value != nullptr ? *value : static_cast<double>(integer(i));
}

const std::string& Call::text(int i) const { return get<std::string>(i); }

std::vector<Expr> Call::exprs(int i, int length) const {
  std::vector<Expr> values;
  if (is_int(i)) {
    values.push_back(expr(i));
  } else if (has(i)) {
    for (const Argument& entry : get<Argument::List>(i)) {
      const auto* value = std::get_if<Expr>(&entry.value);
      refuse_if(value == nullptr, "a list holds something other than integers");
      values.push_back(*value);
    }
  }
  if (values.size() == 1) values.resize(length, Expr(values[0]));
  return values;
}

std::vector<std::int64_t> Call::integers(int i, int length) const {
  std::vector<std::int64_t> values;
  for (const Expr& value : exprs(i, length)) values.push_back(known(value));
  return values;
}

int Call::axis(int i, std::optional<int> rank) const {
  return wrap_axis(integer(i), rank ? *rank : tensor(0).rank());
}

Axes Call::axes(int i) const {
  Axes axes;
  for (const std::int64_t axis : integers(i)) axes.push_back(wrap_axis(axis, tensor(0).rank()));
  return tensor(0).rank() == 0 ? Axes{} : axes;
}

Axes Call::reduced_axes(int i) const {
  Axes reduced = axes(i);
  std::ranges::sort(reduced);
  refuse_if(std::ranges::adjacent_find(reduced) != reduced.end(), "an axis is repeated");
  return reduced.empty() ? all_axes(tensor(0)) : reduced;
}

void Call::require(Value condition, ErrorKind kind, std::string message) {
  requirements_.push_back({condition, kind, std::move(message)});
}

Value Call::index_within(Value index, const Expr& low, const Expr& extent, ErrorKind kind) {
  refuse_if(index.dtype() != DType::I64 && index.dtype() != DType::I32 && !is_empty(index.shape()),
            "indices are neither int64 nor int32");
  refuse_if(extent == 0 && !is_empty(index.shape()), "it indexes an empty axis");
  index = cast(index, DType::I64);
  const std::string size = extent.is_constant() ? " with size " + to_string(extent) : "";
  require((index >= number(index, low)) & (index < number(index, extent)), kind,
          fmt::format("{}: index out of range for a dimension{}", call_->op, size));
  return index;
}

Value Call::checked_index(Value index, const Expr& extent, ErrorKind kind) {
  return index_within(index, 0, extent, kind);
}

Value Call::wrapped_index(Value index, const Expr& extent, ErrorKind kind) {
  index = index_within(index, -extent, extent, kind);
  const auto* formula = index.node().as<node::Index>();
  if (formula != nullptr && provably_le(0, formula->value)) return index;
  return where(index < 0, index + number(index, extent), index);
}

void Call::commit() {
  for (Requirement& each : requirements_) {
    builder().require(each.condition, each.kind, std::move(each.message));
  }
}

}  // namespace braze::capture::aten
