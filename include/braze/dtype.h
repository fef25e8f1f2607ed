#pragma once

#include <concepts>
#include <cstdint>

namespace braze {

enum class DType : std::uint8_t { Bool, I8, I16, I32, I64, U8, U16, U32, U64, F16, BF16, F32, F64 };

/// The dtype whose elements are of type T.
template <class T>
  requires std::integral<T> || std::same_as<T, float> || std::same_as<T, double>
constexpr DType dtype_of() {
  using enum DType;
  if (std::same_as<T, bool>) return Bool;
  if (std::floating_point<T>) return sizeof(T) == 4 ? F32 : F64;
  if (std::signed_integral<T>)
    return sizeof(T) == 1 ? I8 : sizeof(T) == 2 ? I16 : sizeof(T) == 4 ? I32 : I64;
  return sizeof(T) == 1 ? U8 : sizeof(T) == 2 ? U16 : sizeof(T) == 4 ? U32 : U64;
}

}  // namespace braze
