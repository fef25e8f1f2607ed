#include "cache/bundle.h"

#include <fmt/ostream.h>

#include "support/error.h"
#include "support/file_format.h"
#include "support/text.h"

namespace braze::cache {
namespace {

constexpr FileFormat kFormat{"braze cache bundle", 1, "a bundle from `braze cache export`"};
constexpr std::string_view kEnd = "end";

}  // namespace

std::size_t export_bundle(const Store& store, std::span<const std::string> keys,
                          std::ostream& out) {
  store.require_trust();
  out << kFormat.first_line();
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

std::vector<std::pair<std::string_view, std::string_view>> read_bundle(std::string_view bundle) {
  kFormat.take_version(bundle);
  std::vector<std::pair<std::string_view, std::string_view>> entries;
  while (true) {
    const auto [key, number] = NumberedLine(bundle);
    demand(!key.empty(), "it is cut short or damaged after {} entries", entries.size());
    if (key == kEnd) {
      demand(number == entries.size() && bundle.empty(), "its end is damaged");
      return entries;
    }
    demand(is_key(key), "entry {} is named {:?}, which is not a key", entries.size() + 1, key);
    demand(number <= kMaxEntryBytes, "entry {} is over {}", key, size_text(kMaxEntryBytes));
    demand(number <= bundle.size() && decode_entry(key, bundle.substr(0, number)),
           "entry {} is cut short or damaged", key);
    entries.emplace_back(key, bundle.substr(0, number));
    bundle.remove_prefix(number);
  }
}

std::size_t import_bundle(const Store& store, std::string_view bundle) {
  store.require_trust();
  const auto entries = read_bundle(bundle);
  std::uintmax_t room = 0;
  for (const auto& [key, file] : entries) room += Store::room_for(file.size());
  demand(room <= store.limit(), "it needs more than cache_max_size, which is {}",
         size_text(store.limit()));
  // Pruning meanwhile would leave room to spare, at the cost of the bundle's first entries.
  const Store unlimited = store.with_limit(Store::kNoLimit);
  for (const auto& [key, file] : entries) unlimited.write(key, file);
  store.prune(store.limit());
  return entries.size();
}

}  // namespace braze::cache
