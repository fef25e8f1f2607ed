#pragma once

#include <string>
#include <string_view>

// Each of braze's own files starts with a line "NAME VERSION". A model and a cache entry go on with
// a line that has a checksum, a line of JSON, and their payload. A bundle goes on with entries.

namespace braze {

struct FileFormat {
  std::string_view name;
  int version;            ///< The one that is written, and the newest that is read.
  std::string_view kind;  ///< For errors: "a model from braze.export".

  [[nodiscard]] std::string first_line() const;
  /// Takes the first line off `file`. Another format or a newer version is InvalidArgument.
  int take_version(std::string_view& file) const;
};

/// A line "WORDS NUMBER", taken off `text`. Without one, `words` is empty.
struct NumberedLine {
  explicit NumberedLine(std::string_view& text);

  std::string_view words;
  std::size_t number = 0;
};

}  // namespace braze
