#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

#include "braze/visibility.h"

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

class BRAZE_API Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  [[nodiscard]] ErrorKind kind() const { return kind_; }

 private:
  ErrorKind kind_;
};

}  // namespace braze
