#pragma once

#include <fmt/format.h>

#include <utility>

#include "braze/error.h"
#include "support/namespaces.h"

namespace braze {

template <class... Args>
[[noreturn]] void fail(ErrorKind kind, fmt::format_string<Args...> format, Args&&... args) {
  throw Error(kind, fmt::format(format, std::forward<Args>(args)...));
}

/// Checks what a caller gave, or what a file holds.
template <class... Args>
void demand(bool holds, fmt::format_string<Args...> format, Args&&... args) {
  if (!holds) fail(ErrorKind::InvalidArgument, format, std::forward<Args>(args)...);
}

/// Checks an invariant, in every build type.
template <class... Args>
void ensure(bool holds, fmt::format_string<Args...> format, Args&&... args) {
  if (!holds) fail(ErrorKind::Internal, format, std::forward<Args>(args)...);
}

}  // namespace braze
