#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace braze {

std::string_view trimmed(std::string_view text);
/// Removes the first line from `text`, and returns it.
std::string_view take_line(std::string_view& text);
std::string lower_case(std::string_view text);
std::string upper_case(std::string_view text);

/// The word that takes the fewest edits to make from `text`. There must be at least one.
std::string nearest_word(std::string_view text, std::span<const std::string> words);

/// Reads "500M", "1.5 GiB" or "4096". K, M, G and T are powers of 1024, however they are spelt.
std::uintmax_t parse_size(std::string_view text);
/// "1.5 GiB"
std::string size_text(std::uintmax_t bytes);

/// Reads "90s", "15m", "12h", "30d" or "2w" as seconds.
std::int64_t parse_duration(std::string_view text);

/// Keeps text from a file on one line, and its control characters away from a terminal.
std::string printable(std::string text);

}  // namespace braze
