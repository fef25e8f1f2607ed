#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cache/code_store.h"
#include "cache/trusted_files.h"
#include "support/hash.h"

namespace braze::cache {

struct EntryFile {
  std::string key;
  std::uintmax_t bytes = 0;
  std::chrono::system_clock::time_point used;
};

struct Removed {
  std::size_t entries = 0;
  std::uintmax_t bytes = 0;
};

/// A content-addressed store on disk, which threads and processes may share.
///
/// Entries hold code, so the store uses only a folder and files that nobody untrusted can write.
/// A cache only saves time: get() and put() warn once about a folder they cannot use, and go on.
/// The other methods serve commands, and throw.
class Store final : public CodeStore {
 public:
  static constexpr std::uintmax_t kDefaultLimit = std::uintmax_t{2} << 30;
  static constexpr std::uintmax_t kNoLimit = std::numeric_limits<std::uintmax_t>::max();

  /// Touches nothing on disk: put() makes the folder.
  explicit Store(const std::filesystem::path& folder, std::uintmax_t limit = kDefaultLimit,
                 Trust trust = Trust::Private);

  static std::filesystem::path home_folder();
  /// $XDG_CACHE_HOME/braze, or else ~/.cache/braze.
  static std::filesystem::path default_folder();
  /// What a file of this size counts for against the limit.
  static std::uintmax_t room_for(std::uintmax_t bytes);

  [[nodiscard]] const std::filesystem::path& folder() const { return folder_; }
  [[nodiscard]] std::uintmax_t limit() const { return limit_; }
  [[nodiscard]] Store with_limit(std::uintmax_t limit) const {
    return Store(folder_, limit, trust_);
  }

  /// The payload stored under `key`, which now counts as used. A damaged entry counts as absent.
  [[nodiscard]] std::optional<std::string> get(const Digest& key) const override;
  /// Stores or replaces an entry. Readers see all of it or none. Others may go to make room.
  void put(const Digest& key, EntryLabel label, std::string_view payload) const override;

  /// Why the folder cannot be trusted, if it exists and cannot be.
  [[nodiscard]] std::optional<std::string> distrust_reason() const;
  void require_trust() const;

  /// The least recently used first.
  [[nodiscard]] std::vector<EntryFile> files() const;
  [[nodiscard]] bool has(std::string_view key) const;
  /// Nothing if the entry is absent or damaged. It does not count as a use.
  [[nodiscard]] std::optional<Entry> read(std::string_view key) const;
  /// `file` is from encode_entry().
  void write(std::string_view key, std::string_view file) const;
  /// False if there was no such entry.
  bool remove(std::string_view key) const;

  /// Removes the entries that were last used before `cutoff`, then the least recently used until
  /// the rest fits in `limit`, and what killed writers have left. It touches no other file.
  Removed prune(std::uintmax_t limit, std::chrono::system_clock::time_point cutoff = {}) const;

 private:
  [[nodiscard]] std::filesystem::path path_of(std::string_view key) const;

  std::filesystem::path folder_;
  std::uintmax_t limit_;
  Trust trust_;
};

}  // namespace braze::cache
