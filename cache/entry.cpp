#include "cache/entry.h"

#include <fmt/format.h>

#include "support/file_format.h"
#include "support/hash.h"
#include "support/json.h"
#include "support/text.h"

namespace braze::cache {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(EntryLabel, kind, description, isa, seconds,
                                                details, written)

namespace {

constexpr FileFormat kFormat{"braze cache entry", 1, "a cache entry"};
constexpr std::size_t kKeyDigits = 32;
constexpr int kMaxLabelDepth = 2;

std::string checksum(std::string_view key, std::string_view body) {
  return digest_parts({key, body}).hex();
}

}  // namespace

bool is_key(std::string_view text) {
  return text.size() == kKeyDigits &&
         text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

std::string encode_entry(std::string_view key, const EntryLabel& label, std::string_view payload) {
  const std::string body = fmt::format("{}\n{}", to_json_text(label), payload);
  return fmt::format("{}{}\n{}", kFormat.first_line(), checksum(key, body), body);
}

std::optional<Entry> decode_entry(std::string_view key, std::string_view file) {
  if (file.size() > kMaxEntryBytes || !file.starts_with(kFormat.first_line())) return std::nullopt;
  take_line(file);
  const std::string_view recorded = take_line(file);
  if (recorded != checksum(key, file)) return std::nullopt;
  auto label = from_json_text<EntryLabel>(take_line(file), kMaxLabelDepth);
  if (!label) return std::nullopt;
  return Entry{.label = std::move(*label), .payload = std::string(file)};
}

}  // namespace braze::cache
