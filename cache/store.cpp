#include "cache/store.h"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdlib>
#include <set>
#include <tuple>

#include "cache/entry_format.h"
#include "cache/private_files.h"
#include "support/error.h"
#include "support/fork_safe_mutex.h"
#include "support/log.h"

namespace braze {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kEntrySuffix = ".braze";
constexpr std::size_t kKeyDigits = 32;

fs::path entry_path(const fs::path& folder, const Digest& key) {
  return folder / fmt::format("{}{}", key.hex(), kEntrySuffix);
}

/// Whether `name` is a key followed by `rest`.
bool is_named_after_key(std::string_view name, std::string_view rest) {
  return name.find_first_not_of("0123456789abcdef") == kKeyDigits &&
         name.substr(kKeyDigits).starts_with(rest);
}

bool is_entry(const fs::path& path) {
  return is_named_after_key(path.filename().native(), kEntrySuffix) &&
         path.filename().native().size() == kKeyDigits + kEntrySuffix.size();
}

/// What a writer leaves if it is killed.
bool is_partial_entry(const fs::path& path) {
  return is_named_after_key(path.filename().native(),
                            fmt::format("{}{}", kEntrySuffix, kPartialSuffix));
}

std::optional<Entry> read_entry(const fs::path& path) {
  const std::optional<std::string> file = read_private_file(path);
  return file ? decode_entry(path.stem().native(), *file) : std::nullopt;
}

/// A folder that does not exist is an empty one.
fs::directory_iterator files_in(const fs::path& folder) {
  std::error_code error;
  fs::directory_iterator files(folder, error);
  if (error && error != std::errc::no_such_file_or_directory) {
    fail(ErrorKind::Io, "cannot read {:?}: {}", folder.string(), error.message());
  }
  return files;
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

fs::path home_folder() {
  if (const auto home = absolute_path_in("HOME")) return *home;
  passwd user{};
  passwd* found = nullptr;
  std::array<char, 4096> strings{};
  getpwuid_r(geteuid(), &user, strings.data(), strings.size(), &found);
  return found != nullptr ? user.pw_dir : "/";
}

}  // namespace

Store::Store(const fs::path& folder) : folder_(fs::absolute(folder)) {}

fs::path Store::default_folder() {
  const auto caches = absolute_path_in("XDG_CACHE_HOME");
  return (caches ? *caches : home_folder() / ".cache") / "braze";
}

std::optional<std::string> Store::get(const Digest& key) const {
  if (!trust_or_warn(*this)) return std::nullopt;
  std::optional<Entry> entry = read_entry(entry_path(folder_, key));
  if (!entry) return std::nullopt;
  return std::move(entry->payload);
}

void Store::put(const Digest& key, const EntryLabel& label, std::string_view payload) const {
  if (!trust_or_warn(*this)) return;
  try {
    make_private_folder(folder_);
    write_private_file(entry_path(folder_, key), encode_entry(key.hex(), label, payload));
  } catch (const Error& error) {
    warn_once(folder_, error.what());
  }
}

std::optional<std::string> Store::distrust_reason() const {
  const std::optional<std::string> exposure = exposure_of(folder_);
  if (!exposure) return std::nullopt;
  return fmt::format("{:?} is not trusted, because {}", folder_.string(), *exposure);
}

std::vector<EntryInfo> Store::list() const {
  std::vector<EntryInfo> entries;
  for (const fs::directory_entry& file : files_in(folder_)) {
    if (!is_entry(file.path())) continue;
    std::error_code no_size;
    std::error_code no_time;
    const std::uintmax_t bytes = file.file_size(no_size);
    const fs::file_time_type time = file.last_write_time(no_time);
    if (no_size || no_time) continue;  // Another process has just removed it.
    const std::optional<Entry> entry = read_entry(file.path());
    const auto written =
        std::chrono::floor<std::chrono::seconds>(std::chrono::file_clock::to_sys(time));
    entries.push_back({.key = file.path().stem(),
                       .label = entry ? entry->label
                                      : EntryLabel{.kind = "damaged", .description = "", .isa = ""},
                       .bytes = bytes,
                       .written = written.time_since_epoch().count()});
  }
  std::ranges::sort(entries, {}, [](const EntryInfo& e) { return std::tie(e.written, e.key); });
  return entries;
}

std::size_t Store::clear() const {
  std::size_t removed = 0;
  for (const fs::directory_entry& file : files_in(folder_)) {
    const fs::path& path = file.path();
    if (!is_entry(path) && !is_partial_entry(path)) continue;
    std::error_code error;
    if (fs::remove(path, error) && is_entry(path)) ++removed;
    if (error) fail(ErrorKind::Io, "cannot remove {:?}: {}", path.string(), error.message());
  }
  return removed;
}

}  // namespace braze
