#pragma once

#include <iosfwd>
#include <span>
#include <string>
#include <string_view>

#include "cache/store.h"

// A bundle is a line "braze cache bundle VERSION"; for each entry a line "KEY BYTES" and its file;
// and a line "end COUNT". It holds no path.

namespace braze::cache {

/// Returns how many it wrote: it leaves out the entries that are damaged or gone.
std::size_t export_bundle(const Store& store, std::span<const std::string> keys, std::ostream& out);

/// Each entry's key and file, which point into the bundle. Any fault is InvalidArgument.
std::vector<std::pair<std::string_view, std::string_view>> read_bundle(std::string_view bundle);

/// Stores nothing unless all of the bundle is sound and fits. Returns the number of its entries.
std::size_t import_bundle(const Store& store, std::string_view bundle);

}  // namespace braze::cache
