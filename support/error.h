#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <stdexcept>
#include <string>
#include <utility>

namespace braze {

/// What went wrong. Hosts map each kind to an exception type of their own.
enum class ErrorKind : std::uint8_t {
  Internal,         ///< A broken invariant: a bug in braze.
  Unsupported,      ///< A valid program that braze cannot compile.
  InvalidArgument,  ///< A bad option, argument or text.
  Index,            ///< A fault that eager reports as IndexError.
  Runtime,          ///< A fault that eager reports as RuntimeError.
  OutOfMemory,
  Io,
};

class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  [[nodiscard]] ErrorKind kind() const { return kind_; }

 private:
  ErrorKind kind_;
};

template <class... Args>
[[noreturn]] void fail(ErrorKind kind, fmt::format_string<Args...> format, Args&&... args) {
  throw Error(kind, fmt::format(format, std::forward<Args>(args)...));
}

/// Checks an invariant, in every build type.
template <class... Args>
void ensure(bool holds, fmt::format_string<Args...> format, Args&&... args) {
  if (!holds) fail(ErrorKind::Internal, format, std::forward<Args>(args)...);
}

}  // namespace braze
