#include "cache/store.h"

#include <fcntl.h>
#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <set>
#include <tuple>

#include "support/error.h"
#include "support/fork_safe_mutex.h"
#include "support/log.h"
#include "support/text.h"

namespace braze::cache {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::system_clock;

constexpr std::string_view kEntrySuffix = ".braze";
/// Its length is the number of blocks in use, so that put() need not list the folder. Between two
/// prunings it may count too many.
constexpr std::string_view kTally = "braze-usage";
constexpr std::uintmax_t kBlock = 4096;
/// No living writer takes this long over one file.
constexpr std::chrono::hours kAbandonedAfter{1};

/// The regular files that are named by a key and a suffix for which `fits` holds. Their `key` is
/// the whole name. A folder that does not exist is an empty one.
std::vector<EntryFile> files_in(const fs::path& folder, bool (*fits)(std::string_view suffix)) {
  std::vector<EntryFile> found;
  std::error_code error;
  for (fs::directory_iterator file(folder, error); !error && file != end(file);
       file.increment(error)) {
    std::string name = file->path().filename();
    const std::string_view key = std::string_view(name).substr(0, name.find('.'));
    struct stat status{};
    if (!is_key(key) || !fits(std::string_view(name).substr(key.size())) ||
        lstat(file->path().c_str(), &status) != 0 || !S_ISREG(status.st_mode)) {
      continue;
    }
    const Clock::time_point used(std::chrono::seconds(status.st_mtim.tv_sec) +
                                 std::chrono::nanoseconds(status.st_mtim.tv_nsec));
    found.push_back({std::move(name), static_cast<std::uintmax_t>(status.st_size), used});
  }
  if (error && error != std::errc::no_such_file_or_directory)
    fail(ErrorKind::Io, "cannot read {:?}: {}", folder.string(), error.message());
  return found;
}

bool is_partial(std::string_view suffix) {
  return suffix.starts_with(kEntrySuffix) &&
         suffix.substr(kEntrySuffix.size()).starts_with(kPartialSuffix);
}

bool remove_file(const fs::path& path) {
  std::error_code error;
  const bool existed = fs::remove(path, error);
  if (error) fail(ErrorKind::Io, "cannot remove {:?}: {}", path.string(), error.message());
  return existed;
}

void warn_once(const fs::path& folder, std::string_view reason) {
  {
    const std::scoped_lock lock(fork_safe_mutex<Store>());
    static std::set<fs::path> warned;
    if (!warned.insert(folder).second) return;
  }
  log_warn("cache", "compiled code is not cached: {}. Set BRAZE_CACHE_DIR to a folder of your own.",
           reason);
}

bool trust_or_warn(const Store& store) {
  const std::optional<std::string> reason = store.distrust_reason();
  if (reason) warn_once(store.folder(), *reason);
  return !reason;
}

/// The XDG specification says to ignore relative paths.
std::optional<fs::path> absolute_path_in(const char* variable) {
  const char* value = std::getenv(variable);
  if (value == nullptr || *value != '/') return std::nullopt;
  return value;
}

}  // namespace

Store::Store(const fs::path& folder, std::uintmax_t limit, Trust trust)
    : limit_(limit), trust_(trust) {
  std::error_code no_current_folder;
  folder_ = fs::absolute(folder, no_current_folder);
  if (no_current_folder) folder_ = folder;
}

fs::path Store::home_folder() {
  if (const auto home = absolute_path_in("HOME")) return *home;
  passwd user{};
  passwd* found = nullptr;
  std::array<char, 4096> strings{};
  getpwuid_r(geteuid(), &user, strings.data(), strings.size(), &found);
  return found != nullptr ? user.pw_dir : "/";
}

fs::path Store::default_folder() {
  const auto caches = absolute_path_in("XDG_CACHE_HOME");
  return (caches ? *caches : home_folder() / ".cache") / "braze";
}

std::uintmax_t Store::room_for(std::uintmax_t bytes) {
  return (bytes + kBlock - 1) / kBlock * kBlock;
}

fs::path Store::path_of(std::string_view key) const {
  ensure(is_key(key), "{:?} is not a key", key);
  return folder_ / fmt::format("{}{}", key, kEntrySuffix);
}

std::optional<std::string> Store::get(const Digest& key) const {
  if (!trust_or_warn(*this)) return std::nullopt;
  std::optional<Entry> entry = read(key.hex());
  if (!entry) return std::nullopt;
  utimensat(AT_FDCWD, path_of(key.hex()).c_str(), nullptr, AT_SYMLINK_NOFOLLOW);
  return std::move(entry->payload);
}

void Store::put(const Digest& key, EntryLabel label, std::string_view payload) const {
  if (!trust_or_warn(*this)) return;
  label.written = Clock::to_time_t(Clock::now());
  const std::string file = encode_entry(key.hex(), label, payload);
  if (room_for(file.size()) > std::min<std::uintmax_t>(limit_, kMaxEntryBytes)) {
    log_info("cache", "{} is too large to keep: {}", label.description, size_text(file.size()));
    return;
  }
  try {
    write(key.hex(), file);
  } catch (const Error& error) {
    warn_once(folder_, error.what());
  }
}

std::optional<std::string> Store::distrust_reason() const {
  const std::optional<std::string> exposure = exposure_of(folder_, trust_);
  if (!exposure) return std::nullopt;
  return fmt::format("{:?} is not trusted, because {}", folder_.string(), *exposure);
}

void Store::require_trust() const {
  if (const auto reason = distrust_reason()) fail(ErrorKind::Io, "{}", *reason);
}

std::vector<EntryFile> Store::files() const {
  std::vector<EntryFile> found =
      files_in(folder_, [](std::string_view suffix) { return suffix == kEntrySuffix; });
  for (EntryFile& file : found) file.key.resize(file.key.size() - kEntrySuffix.size());
  std::ranges::sort(found, {}, [](const EntryFile& file) { return std::tie(file.used, file.key); });
  return found;
}

bool Store::has(std::string_view key) const { return access(path_of(key).c_str(), F_OK) == 0; }

std::optional<Entry> Store::read(std::string_view key) const {
  const std::optional<std::string> file = read_trusted_file(path_of(key), trust_, kMaxEntryBytes);
  return file ? decode_entry(key, *file) : std::nullopt;
}

void Store::write(std::string_view key, std::string_view file) const {
  make_trusted_folder(folder_, trust_);
  write_trusted_file(path_of(key), file, trust_);
  const auto blocks = add_to_tally(folder_ / kTally, room_for(file.size()) / kBlock);
  if (!blocks) {
    prune(limit_);
  } else if (*blocks > limit_ / kBlock) {
    // With some room to spare, the next writes need not list the folder again.
    prune(std::max(limit_ - (limit_ / 10), room_for(file.size())));
  }
}

bool Store::remove(std::string_view key) const { return remove_file(path_of(key)); }

Removed Store::prune(std::uintmax_t limit, Clock::time_point cutoff) const {
  for (const EntryFile& partial : files_in(folder_, is_partial)) {
    if (partial.used < std::max(cutoff, Clock::now() - kAbandonedAfter))
      remove_file(folder_ / partial.key);
  }
  const std::vector<EntryFile> entries = files();
  std::uintmax_t total = 0;
  for (const EntryFile& entry : entries) total += room_for(entry.bytes);
  Removed removed;
  for (const EntryFile& entry : entries) {
    if (total <= limit && entry.used >= cutoff) break;
    total -= room_for(entry.bytes);
    if (remove(entry.key)) removed = {removed.entries + 1, removed.bytes + entry.bytes};
  }
  if (total > 0) {
    set_tally(folder_ / kTally, total / kBlock, trust_);
  } else {
    remove_file(folder_ / kTally);
  }
  return removed;
}

}  // namespace braze::cache
