#pragma once

#include <functional>
#include <iosfwd>
#include <span>
#include <string>
#include <string_view>

#include "cache/store.h"

// A bundle is a line "braze cache bundle VERSION"; for each entry a line "KEY BYTES" and its file;
// and a line "end COUNT". It holds no path.

namespace braze::cache {

inline constexpr int kBundleVersion = 1;

/// Returns how many it wrote: it leaves out the entries that are damaged or gone.
std::size_t export_bundle(const Store& store, std::span<const std::string> keys, std::ostream& out);

/// Calls `take` with each entry's key and file, once that has passed its checks. Throws at the
/// first fault.
void read_bundle(std::istream& in,
                 const std::function<void(std::string_view key, std::string_view file)>& take);

/// Reads the bundle twice, and stores nothing unless all of it is sound and fits. Returns the
/// number of its entries.
std::size_t import_bundle(const Store& store, std::istream& in);

}  // namespace braze::cache
