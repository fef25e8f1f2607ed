#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "support/hash.h"

namespace braze {

/// What an entry holds, for listings.
struct EntryLabel {
  std::string kind;
  std::string description;
  std::string isa;
};

struct EntryInfo {
  std::string key;           ///< In hexadecimal.
  EntryLabel label;          ///< Its kind is "damaged" if the entry cannot be used.
  std::uintmax_t bytes = 0;  ///< The size of the entry's file.
  std::int64_t written = 0;  ///< In seconds since 1970.
};

/// A content-addressed store on disk, which threads and processes may share.
///
/// Entries hold machine code, so the store uses only a folder and files that nobody else can write.
/// A cache only saves time: get() and put() warn once about a folder they cannot use, and go on.
class Store {
 public:
  /// Touches nothing on disk: put() makes the folder.
  explicit Store(const std::filesystem::path& folder);

  /// $XDG_CACHE_HOME/braze, or else ~/.cache/braze.
  static std::filesystem::path default_folder();

  [[nodiscard]] const std::filesystem::path& folder() const { return folder_; }

  /// The payload stored under `key`. A damaged entry counts as absent.
  [[nodiscard]] std::optional<std::string> get(const Digest& key) const;

  /// Stores or replaces an entry. Readers see all of it or none.
  void put(const Digest& key, const EntryLabel& label, std::string_view payload) const;

  /// Why the folder cannot be trusted, if it exists and cannot be.
  [[nodiscard]] std::optional<std::string> distrust_reason() const;

  /// All entries, oldest first.
  [[nodiscard]] std::vector<EntryInfo> list() const;

  /// Removes the entries and no other file. Returns how many there were.
  std::size_t clear() const;

 private:
  std::filesystem::path folder_;
};

}  // namespace braze
