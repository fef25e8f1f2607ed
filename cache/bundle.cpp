#include "cache/bundle.h"

#include <fmt/ostream.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <istream>

#include "support/error.h"
#include "support/text.h"

namespace braze::cache {
namespace {

constexpr std::string_view kFormat = "braze cache bundle";
constexpr std::string_view kEnd = "end";
constexpr std::size_t kMaxLineBytes = 128;
constexpr std::size_t kBlockBytes = 1 << 16;

/// Some words, a space and a number.
struct Line {
  std::string words;
  std::size_t number = 0;
};

std::optional<Line> read_line(std::istream& in) {
  std::array<char, kMaxLineBytes> buffer{};
  if (!in.getline(buffer.data(), buffer.size()) || in.eof()) return std::nullopt;
  const std::string_view text(buffer.data(), in.gcount() - 1);
  const std::size_t space = text.rfind(' ');
  if (space == std::string_view::npos) return std::nullopt;
  Line line{std::string(text.substr(0, space))};
  const auto [end, error] = std::from_chars(text.begin() + space + 1, text.end(), line.number);
  return error == std::errc() && end == text.end() ? std::optional(line) : std::nullopt;
}

/// Takes memory only for the bytes that are really there.
std::string read_up_to(std::istream& in, std::size_t count) {
  std::string bytes;
  while (in && bytes.size() < count) {
    const std::size_t had = bytes.size();
    bytes.resize(std::min(count, had + kBlockBytes));
    in.read(bytes.data() + had, static_cast<std::streamsize>(bytes.size() - had));
    bytes.resize(had + in.gcount());
  }
  return bytes;
}

template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) {
  fail(ErrorKind::InvalidArgument, format, std::forward<Args>(args)...);
}

}  // namespace

std::size_t export_bundle(const Store& store, std::span<const std::string> keys,
                          std::ostream& out) {
  store.require_trust();
  fmt::print(out, "{} {}\n", kFormat, kBundleVersion);
  std::size_t count = 0;
  for (const std::string& key : keys) {
    const std::optional<Entry> entry = store.read(key);
    if (!entry) continue;
    const std::string file = encode_entry(key, entry->label, entry->payload);
    fmt::print(out, "{} {}\n{}", key, file.size(), file);
    ++count;
  }
  fmt::print(out, "{} {}\n", kEnd, count);
  return count;
}

void read_bundle(std::istream& in,
                 const std::function<void(std::string_view, std::string_view)>& take) {
  const std::optional<Line> header = read_line(in);
  if (!header || header->words != kFormat || header->number == 0)
    refuse("it is not a bundle from `braze cache export`");
  if (header->number > kBundleVersion) {
    refuse("its format has version {}, and this braze reads up to {}; use a newer braze",
           header->number, kBundleVersion);
  }
  for (std::size_t count = 0;; ++count) {
    const std::optional<Line> line = read_line(in);
    if (!line) refuse("it is cut short or damaged after {} entries", count);
    const auto& [key, number] = *line;
    if (key == kEnd) {
      if (number == count && in.peek() == std::istream::traits_type::eof()) return;
      refuse("its end is damaged");
    }
    if (!is_key(key)) refuse("entry {} is named {:?}, which is not a key", count + 1, key);
    if (number > kMaxEntryBytes) refuse("entry {} is over {}", key, size_text(kMaxEntryBytes));
    const std::string file = read_up_to(in, number);
    if (!decode_entry(key, file)) refuse("entry {} is cut short or damaged", key);
    take(key, file);
  }
}

std::size_t import_bundle(const Store& store, std::istream& in) {
  store.require_trust();
  std::uintmax_t room = 0;
  std::size_t count = 0;
  read_bundle(in, [&](std::string_view /*key*/, std::string_view file) {
    room += Store::room_for(file.size());
    ++count;
    if (room > store.limit())
      refuse("it needs more than cache_max_size, which is {}", size_text(store.limit()));
  });
  in.clear();
  if (!in.seekg(0)) refuse("it has to be a file, as it is read twice");
  // Pruning meanwhile would leave room to spare, at the cost of the bundle's first entries.
  const Store unlimited = store.with_limit(Store::kNoLimit);
  read_bundle(in, [&](std::string_view key, std::string_view file) { unlimited.write(key, file); });
  store.prune(store.limit());
  return count;
}

}  // namespace braze::cache
