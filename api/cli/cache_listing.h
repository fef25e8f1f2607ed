#pragma once

#include <vector>

#include "api/cli/commands.h"

namespace braze::api {

inline constexpr std::string_view kDamaged = "damaged";

struct ListedEntry : cache::EntryFile {
  cache::EntryLabel label;  ///< Without details. Its kind is kDamaged if the entry cannot be used.
};

/// The entries that pass the filters, the least recently used first.
std::vector<ListedEntry> select_entries(const CommandContext& context);

}  // namespace braze::api
