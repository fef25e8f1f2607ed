#include <fmt/ostream.h>

#include "api/cli/commands.h"
#include "cache/bundle.h"
#include "support/error.h"
#include "support/files.h"
#include "support/text.h"

namespace braze::api {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::system_clock;

void report(const CommandContext& context, const Json& facts, const std::string& sentence) {
  if (context.json) {
    print_json(context.out, facts);
  } else {
    context.out << printable(sentence) << '\n';
  }
}

void prune_and_report(const CommandContext& context, std::uintmax_t limit,
                      Clock::time_point cutoff) {
  const cache::Store store = context.options.store();
  const auto [entries, bytes] = store.prune(limit, cutoff);
  const std::string folder = store.folder();
  report(context, {{"folder", folder}, {"removed", entries}, {"bytes", bytes}},
         fmt::format("removed {} ({}) from {}", entries_text(entries), size_text(bytes), folder));
}

}  // namespace

void verify_cache(const CommandContext& context) {
  const cache::Store store = context.options.store();
  const std::vector<ListedEntry> entries = select_entries(context);
  std::vector<std::string> damaged;
  for (const ListedEntry& entry : entries) {
    if (entry.label.kind != kDamaged) continue;
    damaged.push_back(entry.key);
    if (!context.json) fmt::print(context.out, "damaged: {}\n", entry.key);
    if (context.remove) store.remove(entry.key);
  }
  const std::size_t removed = context.remove ? damaged.size() : 0;
  report(context, {{"entries", entries.size()}, {"damaged", damaged}, {"removed", removed}},
         fmt::format("checked {}: {} damaged, {} removed", entries_text(entries.size()),
                     damaged.size(), removed));
  if (removed < damaged.size())
    fail(ErrorKind::Io, "damaged entries are rebuilt when needed; --remove removes them now");
}

void prune_cache(const CommandContext& context) {
  const std::int64_t now = Clock::to_time_t(Clock::now());
  const Clock::time_point cutoff = context.older_than && *context.older_than < now
                                       ? Clock::now() - std::chrono::seconds(*context.older_than)
                                       : Clock::time_point();
  prune_and_report(context, context.max_size.value_or(context.options.store().limit()), cutoff);
}

void clear_cache(const CommandContext& context) {
  prune_and_report(context, 0, Clock::time_point::max());
}

void export_cache(const CommandContext& context) {
  std::vector<std::string> keys;
  for (const ListedEntry& entry : select_entries(context)) keys.push_back(entry.key);
  std::size_t count = 0;
  replace_file(context.file, [&](std::ostream& out) {
    count = cache::export_bundle(context.options.store(), keys, out);
  });
  const std::uintmax_t bytes = fs::file_size(context.file);
  report(context, {{"file", context.file}, {"entries", count}, {"bytes", bytes}},
         fmt::format("wrote {} ({}) to {}", entries_text(count), size_text(bytes), context.file));
}

void import_cache(const CommandContext& context) {
  const cache::Store store = context.options.store();
  const MappedFile file(context.file);
  std::size_t count = 0;
  try {
    count = cache::import_bundle(store, file.bytes());
  } catch (const Error& error) {
    fail(error.kind(), "cannot import {:?}: {}", context.file, error.what());
  }
  const std::string folder = store.folder();
  report(context, {{"folder", folder}, {"entries", count}},
         fmt::format("imported {} into {}", entries_text(count), folder));
}

}  // namespace braze::api
