#include "support/text.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <numeric>
#include <optional>
#include <vector>

#include "support/error.h"

namespace braze {
namespace {

constexpr std::string_view kBlanks = " \t\r\n";
constexpr double kLargestQuantity = 0x1p62;

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char own : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t k = 1; k < row.size(); ++k) {
      const std::size_t replacing = diagonal + (own == b[k - 1] ? 0 : 1);
      diagonal = row[k];
      row[k] = std::min({replacing, row[k] + 1, row[k - 1] + 1});
    }
  }
  return row.back();
}

/// A number that is not negative, times what `scale_of` makes of the unit after it.
std::optional<double> quantity(std::string_view text, double (*scale_of)(std::string_view)) {
  text = trimmed(text);
  double number = 0;
  const auto [unit, error] = std::from_chars(text.begin(), text.end(), number);
  const double scale = scale_of(lower_case(trimmed({unit, text.end()})));
  const bool is_valid =
      error == std::errc() && scale > 0 && number >= 0 && number * scale < kLargestQuantity;
  return is_valid ? std::optional(number * scale) : std::nullopt;
}

double bytes_in(std::string_view unit) {
  if (unit.empty() || unit == "b") return 1;
  const std::size_t power = std::string_view("kmgt").find(unit.front());
  unit.remove_prefix(1);
  const bool is_known = power != std::string_view::npos &&
                        (unit.empty() || unit == "b" || unit == "i" || unit == "ib");
  return is_known ? static_cast<double>(std::uint64_t{1024} << (10 * power)) : 0;
}

double seconds_in(std::string_view unit) {
  constexpr std::array<std::pair<std::string_view, double>, 5> kUnits = {
      {{"seconds", 1}, {"minutes", 60}, {"hours", 3600}, {"days", 86400}, {"weeks", 604800}}};
  for (const auto& [name, seconds] : kUnits) {
    if (!unit.empty() && name.starts_with(unit)) return seconds;
  }
  return 0;
}

std::string with_letters_moved(std::string_view text, char from, char to) {
  std::string result(text);
  for (char& c : result) {
    if (c >= from && c < from + 26) c = static_cast<char>(c - from + to);
  }
  return result;
}

}  // namespace

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(kBlanks), text.size()));
  return text.substr(0, text.find_last_not_of(kBlanks) + 1);
}

std::string_view take_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(line.size() + 1, text.size()));
  return line;
}

std::string lower_case(std::string_view text) { return with_letters_moved(text, 'A', 'a'); }

std::string upper_case(std::string_view text) { return with_letters_moved(text, 'a', 'A'); }

std::string nearest_word(std::string_view text, std::span<const std::string> words) {
  return std::ranges::min(words, {}, [own = lower_case(text)](const std::string& word) {
    return edit_distance(own, lower_case(word));
  });
}

std::uintmax_t parse_size(std::string_view text) {
  if (const auto bytes = quantity(text, bytes_in)) return static_cast<std::uintmax_t>(*bytes);
  fail(ErrorKind::InvalidArgument, "{:?} is not a size such as 500M or 2GiB", text);
}

std::string size_text(std::uintmax_t bytes) {
  constexpr std::array kUnits = {"KiB", "MiB", "GiB", "TiB"};
  if (bytes < 1024) return fmt::format("{} B", bytes);
  double number = static_cast<double>(bytes) / 1024;
  std::size_t unit = 0;
  for (; number >= 1024 && unit + 1 < kUnits.size(); ++unit) number /= 1024;
  return fmt::format("{:.1f} {}", number, kUnits.at(unit));
}

std::int64_t parse_duration(std::string_view text) {
  if (const auto seconds = quantity(text, seconds_in)) return static_cast<std::int64_t>(*seconds);
  fail(ErrorKind::InvalidArgument, "{:?} is not a time such as 15m, 12h or 30d", text);
}

std::string printable(std::string text) {
  std::ranges::replace_if(text, [](unsigned char c) { return c < ' ' || c == 0x7f; }, '?');
  return text;
}

}  // namespace braze
