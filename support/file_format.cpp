#include "support/file_format.h"

#include <charconv>

#include "support/error.h"
#include "support/text.h"

namespace braze {

NumberedLine::NumberedLine(std::string_view& text) {
  constexpr std::size_t kLongest = 128;
  if (text.substr(0, kLongest).find('\n') == std::string_view::npos) return;
  const std::string_view line = take_line(text);
  const std::size_t space = line.rfind(' ');
  const auto [end, error] = std::from_chars(line.begin() + (space + 1), line.end(), number);
  if (error == std::errc() && end == line.end()) words = line.substr(0, space);
}

std::string FileFormat::first_line() const { return fmt::format("{} {}\n", name, version); }

int FileFormat::take_version(std::string_view& file) const {
  const NumberedLine line(file);
  demand(line.words == name && line.number > 0, "it is not {}", kind);
  demand(std::cmp_less_equal(line.number, version),
         "its format has version {}, and this braze reads up to {}; use a newer braze", line.number,
         version);
  return static_cast<int>(line.number);
}

}  // namespace braze
