#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>

#include "braze/dtype.h"

namespace braze::graph {

/// The short name used in IR text and generated code: "bool", "i64", "bf16".
std::string_view dtype_name(DType dtype);
std::optional<DType> parse_dtype(std::string_view name);
int byte_size(DType dtype);
bool is_float(DType dtype);
/// True for the signed and unsigned integers; bool is not one.
bool is_integer(DType dtype);
bool is_unsigned(DType dtype);
/// int8 and uint8.
inline bool is_byte(DType dtype) { return dtype == DType::I8 || dtype == DType::U8; }
/// float16 and bfloat16, which are stored and converted but never computed in.
bool is_half(DType dtype);
/// The dtype that arithmetic on `dtype` is carried out in.
inline DType compute_dtype(DType dtype) { return is_half(dtype) ? DType::F32 : dtype; }

/// One value: a double for the float types, an integer (its bits, for u64) for the others.
using Scalar = std::variant<std::int64_t, double>;

/// The value that a cast to `dtype` gives: rounded, wrapped around, or made 0 or 1.
Scalar convert(Scalar value, DType dtype);
double to_double(Scalar value);
/// Text that parses back to the same value.
std::string to_string(Scalar value);
/// The ends of a type's order; infinities for the float types.
Scalar lowest(DType dtype);
Scalar highest(DType dtype);

}  // namespace braze::graph
