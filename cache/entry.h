#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace braze::cache {

/// What an entry holds, for people.
struct EntryLabel {
  std::string kind;
  std::string description;
  std::string isa;
  double seconds = 0;  ///< That it took to make.
  std::map<std::string, std::string> details = {};
  std::int64_t written = 0;  ///< In seconds since 1970.
};

struct Entry {
  EntryLabel label;
  std::string payload;
};

inline constexpr std::size_t kMaxEntryBytes = 1 << 28;

/// Whether `text` is a key as Digest::hex() writes it.
bool is_key(std::string_view text);

/// An entry's file: a line that names the format, a checksum line, a JSON label line, the payload.
/// The checksum covers the key too, so a file under the wrong name is refused.
std::string encode_entry(std::string_view key, const EntryLabel& label, std::string_view payload);

/// Nothing, unless `file` is exactly what encode_entry wrote for `key`.
std::optional<Entry> decode_entry(std::string_view key, std::string_view file);

}  // namespace braze::cache
