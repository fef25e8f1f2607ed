#pragma once

#include <concepts>
#include <cstdint>
#include <vector>

#include "braze/visibility.h"

namespace braze {

namespace capture {
class Trace;
}

/// An extent in a traced function, which may differ from call to call. Arithmetic keeps it so.
/// A comparison, or value(), holds the compiled code to its answer.
class BRAZE_API Size {
 public:
  template <std::integral T>
  Size(T constant) : number_(static_cast<std::int64_t>(constant)) {}  // NOLINT(*-explicit-*)

  [[nodiscard]] std::int64_t value() const;

 private:
  friend class capture::Trace;
  Size(std::uint64_t trace, std::int64_t position) : trace_(trace), number_(position) {}

  std::uint64_t trace_ = 0;  ///< 0 for a constant.
  std::int64_t number_;
};

using Sizes = std::vector<Size>;

BRAZE_API Size operator+(Size a, Size b);
BRAZE_API Size operator-(Size a, Size b);
BRAZE_API Size operator*(Size a, Size b);
/// These two round down, and need a positive divisor.
BRAZE_API Size operator/(Size a, Size b);
BRAZE_API Size operator%(Size a, Size b);

BRAZE_API bool operator==(Size a, Size b);
BRAZE_API bool operator<=(Size a, Size b);
inline bool operator>=(Size a, Size b) { return b <= a; }
inline bool operator<(Size a, Size b) { return !(b <= a); }
inline bool operator>(Size a, Size b) { return !(a <= b); }

}  // namespace braze
