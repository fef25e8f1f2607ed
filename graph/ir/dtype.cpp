#include "graph/ir/dtype.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

namespace braze::graph {
namespace {

/// In the order of DType.
constexpr std::array<std::string_view, 13> kNames = {
    "bool", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64", "f16", "bf16", "f32", "f64"};
constexpr std::array<int, kNames.size()> kBytes = {1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8};
constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// Rounds to nearest-even in a format with `digits` significant bits and the given exponent range.
double round_to_format(double value, int digits, int least_exponent, int greatest_exponent) {
  if (!std::isfinite(value) || value == 0) return value;
  const int unit = std::max(std::ilogb(value), least_exponent) - digits + 1;
  const double rounded = std::ldexp(std::nearbyint(std::ldexp(value, -unit)), unit);
  const bool overflows = std::abs(rounded) >= std::ldexp(1.0, greatest_exponent + 1);
  return overflows ? std::copysign(kInfinity, value) : rounded;
}

/// Out of range, x86 gives the most negative integer.
std::int64_t truncate(double value) {
  const bool fits = value >= -0x1p63 && value < 0x1p63;
  return fits ? static_cast<std::int64_t>(value) : std::numeric_limits<std::int64_t>::min();
}

}  // namespace

std::string_view dtype_name(DType dtype) { return kNames.at(static_cast<int>(dtype)); }

std::optional<DType> parse_dtype(std::string_view name) {
  const auto* found = std::ranges::find(kNames, name);
  if (found == kNames.end()) return std::nullopt;
  return static_cast<DType>(found - kNames.begin());
}

int byte_size(DType dtype) { return kBytes.at(static_cast<int>(dtype)); }
bool is_float(DType dtype) { return dtype >= DType::F16; }
bool is_integer(DType dtype) { return dtype != DType::Bool && !is_float(dtype); }
bool is_unsigned(DType dtype) { return dtype >= DType::U8 && dtype <= DType::U64; }
bool is_half(DType dtype) { return dtype == DType::F16 || dtype == DType::BF16; }

Scalar convert(Scalar value, DType dtype) {
  if (dtype == DType::Bool) return std::int64_t{to_double(value) != 0};
  if (dtype == DType::F64) return to_double(value);
  if (is_float(dtype)) {
    const double single = std::visit([](auto x) { return static_cast<float>(x); }, value);
    if (dtype == DType::F16) return round_to_format(single, 11, -14, 15);
    if (dtype == DType::BF16) return round_to_format(single, 8, -126, 127);
    return single;
  }
  const auto* real = std::get_if<double>(&value);
  const std::int64_t whole = real != nullptr ? truncate(*real) : std::get<std::int64_t>(value);
  const int spare_bits = 64 - (8 * byte_size(dtype));
  const std::uint64_t shifted = static_cast<std::uint64_t>(whole) << spare_bits;
  return is_unsigned(dtype) ? static_cast<std::int64_t>(shifted >> spare_bits)
                            : static_cast<std::int64_t>(shifted) >> spare_bits;
}

double to_double(Scalar value) {
  return std::visit([](auto x) { return static_cast<double>(x); }, value);
}

std::string to_string(Scalar value) {
  std::string text = std::visit([](auto x) { return fmt::format("{}", x); }, value);
  const bool looks_whole = text.find_first_not_of("-0123456789") == std::string::npos;
  return std::holds_alternative<double>(value) && looks_whole ? text + ".0" : text;
}

Scalar lowest(DType dtype) {
  if (is_float(dtype)) return -kInfinity;
  if (dtype == DType::Bool || is_unsigned(dtype)) return std::int64_t{0};
  return std::numeric_limits<std::int64_t>::min() >> (64 - (8 * byte_size(dtype)));
}

Scalar highest(DType dtype) {
  if (is_float(dtype)) return kInfinity;
  return convert(~std::get<std::int64_t>(lowest(dtype)), dtype);
}

}  // namespace braze::graph
