#pragma once

#include <compare>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

namespace braze {

/// A 128-bit xxHash: the same on every machine, but no defence against a forger.
struct Digest {
  std::uint64_t high = 0;
  std::uint64_t low = 0;

  /// 32 lowercase hexadecimal digits.
  [[nodiscard]] std::string hex() const;

  auto operator<=>(const Digest&) const = default;
};

Digest digest(std::string_view bytes);

/// Hashes the boundaries too: {"ab", "c"} and {"a", "bc"} differ.
Digest digest_parts(std::initializer_list<std::string_view> parts);

}  // namespace braze
