#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "cache/entry.h"
#include "support/hash.h"

namespace braze::cache {

/// Where a backend finds what has been made before, and leaves what it makes. Threads may share it.
class CodeStore {
 public:
  virtual ~CodeStore() = default;

  [[nodiscard]] virtual std::optional<std::string> get(const Digest& key) const = 0;
  virtual void put(const Digest& key, EntryLabel label, std::string_view payload) const = 0;
};

}  // namespace braze::cache
