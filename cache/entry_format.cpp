#include "cache/entry_format.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

namespace braze {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(EntryLabel, kind, description, isa)

namespace {

constexpr std::string_view kFormat = "braze cache entry 1";

std::string checksum(std::string_view key, std::string_view body) {
  return digest_parts({key, body}).hex();
}

/// Removes the first line from `text`, and returns it.
std::string_view take_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(line.size() + 1, text.size()));
  return line;
}

}  // namespace

std::string encode_entry(std::string_view key, const EntryLabel& label, std::string_view payload) {
  const std::string body = fmt::format(
      "{}\n{}",
      nlohmann::json(label).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace),
      payload);
  return fmt::format("{}\n{}\n{}", kFormat, checksum(key, body), body);
}

std::optional<Entry> decode_entry(std::string_view key, std::string_view file) {
  if (take_line(file) != kFormat) return std::nullopt;
  const std::string_view recorded = take_line(file);
  if (recorded != checksum(key, file)) return std::nullopt;
  try {
    auto label = nlohmann::json::parse(take_line(file)).get<EntryLabel>();
    return Entry{.label = std::move(label), .payload = std::string(file)};
  } catch (const nlohmann::json::exception&) {
    return std::nullopt;
  }
}

}  // namespace braze
