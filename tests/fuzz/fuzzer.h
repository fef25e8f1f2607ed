#pragma once

#include <cstdint>
#include <cstdlib>
#include <string>

#include "support/error.h"

namespace braze {

/// Each fuzzer defines this. It may throw an Error of kind InvalidArgument, and nothing else.
void fuzz(const std::string& input);

inline void require(bool holds) {
  if (!holds) std::abort();
}

/// What `parse` accepts must print as a text that parses to the same.
template <class Parse>
void check_round_trip(const std::string& input, Parse parse) {
  const std::string printed = to_string(parse(input));
  try {
    require(to_string(parse(printed)) == printed);
  } catch (const Error&) {
    std::abort();
  }
}

}  // namespace braze

// NOLINTNEXTLINE(misc-definitions-in-headers)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  try {
    braze::fuzz({reinterpret_cast<const char*>(data), size});
  } catch (const braze::Error& error) {
    braze::require(error.kind() == braze::ErrorKind::InvalidArgument);
  }
  return 0;
}
