#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "cache/store.h"

namespace braze {

struct Entry {
  EntryLabel label;
  std::string payload;
};

/// An entry's file: a line that names the format, a checksum line, a JSON label line, the payload.
/// The checksum covers the key too, so a file under the wrong name is refused.
std::string encode_entry(std::string_view key, const EntryLabel& label, std::string_view payload);

/// Nothing, unless `file` is exactly what encode_entry wrote for `key`.
std::optional<Entry> decode_entry(std::string_view key, std::string_view file);

}  // namespace braze
