#include "cache/entry.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "support/hash.h"

namespace braze {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(EntryLabel, kind, description, isa, seconds,
                                                details, written)

namespace {

constexpr std::string_view kFormat = "braze cache entry 1";
constexpr std::size_t kKeyDigits = 32;
constexpr int kMaxLabelDepth = 2;

std::string checksum(std::string_view key, std::string_view body) {
  return digest_parts({key, body}).hex();
}

/// Removes the first line from `text`, and returns it.
std::string_view take_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(line.size() + 1, text.size()));
  return line;
}

std::optional<EntryLabel> parse_label(std::string_view line) {
  struct TooDeep {};
  const auto limit_depth = [](int depth, auto /*event*/, auto& /*value*/) {
    if (depth > kMaxLabelDepth) throw TooDeep();
    return true;
  };
  try {
    return nlohmann::json::parse(line, limit_depth).get<EntryLabel>();
  } catch (const nlohmann::json::exception&) {
    return std::nullopt;
  } catch (const TooDeep&) {
    return std::nullopt;
  }
}

}  // namespace

bool is_key(std::string_view text) {
  return text.size() == kKeyDigits &&
         text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

std::string encode_entry(std::string_view key, const EntryLabel& label, std::string_view payload) {
  const std::string body = fmt::format(
      "{}\n{}",
      nlohmann::json(label).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace),
      payload);
  return fmt::format("{}\n{}\n{}", kFormat, checksum(key, body), body);
}

std::optional<Entry> decode_entry(std::string_view key, std::string_view file) {
  if (file.size() > kMaxEntryBytes || take_line(file) != kFormat) return std::nullopt;
  const std::string_view recorded = take_line(file);
  if (recorded != checksum(key, file)) return std::nullopt;
  std::optional<EntryLabel> label = parse_label(take_line(file));
  if (!label) return std::nullopt;
  return Entry{.label = std::move(*label), .payload = std::string(file)};
}

}  // namespace braze
