#include <fmt/chrono.h>
#include <fmt/ostream.h>

#include <algorithm>
#include <ranges>

#include "api/cli/commands.h"
#include "api/compiler/graph_cache.h"
#include "codegen/jit/compiler.h"
#include "codegen_gpu/driver/driver.h"
#include "support/error.h"
#include "support/text.h"

namespace braze::api {
namespace {

using Clock = std::chrono::system_clock;

constexpr std::size_t kKeyDigitsShown = 12;

std::string time_text(Clock::time_point time) {
  return fmt::format("{:%FT%TZ}", std::chrono::floor<std::chrono::seconds>(time));
}

std::string written_text(const cache::EntryLabel& label) {
  constexpr std::int64_t kLatest = std::int64_t{1} << 32;
  return time_text(Clock::from_time_t(std::clamp<std::int64_t>(label.written, 0, kLatest)));
}

bool mentions(const cache::EntryLabel& label, const std::string& text) {
  std::string all = label.description;
  for (const char* name : {"ops", "lines"}) {
    if (const auto found = label.details.find(name); found != label.details.end())
      all += '\n' + found->second;
  }
  return lower_case(all).find(lower_case(text)) != std::string::npos;
}

void sort_entries(std::vector<ListedEntry>& entries, std::string_view order) {
  const auto by = [&](auto key) { std::ranges::stable_sort(entries, {}, key); };
  if (order == "size") by([](const ListedEntry& entry) { return entry.bytes; });
  if (order == "time") by([](const ListedEntry& entry) { return entry.label.seconds; });
  if (order == "written") by([](const ListedEntry& entry) { return entry.label.written; });
  if (order == "kind") by([](const ListedEntry& entry) { return entry.label.kind; });
  if (order == "name") by([](const ListedEntry& entry) { return entry.label.description; });
}

Json summary_of(const cache::EntryFile& file, const cache::EntryLabel& label) {
  return {{"key", file.key},
          {"kind", label.kind},
          {"description", label.description},
          {"isa", label.isa},
          {"bytes", file.bytes},
          {"compile_seconds", label.seconds},
          {"written", written_text(label)},
          {"used", time_text(file.used)}};
}

cache::EntryFile find_entry(const cache::Store& store, const std::string& prefix) {
  std::vector<cache::EntryFile> files = store.files();
  std::erase_if(files, [&](const cache::EntryFile& file) { return !file.key.starts_with(prefix); });
  if (files.size() == 1) return files[0];
  if (files.empty())
    fail(ErrorKind::InvalidArgument, "no key in {:?} starts with {:?}", store.folder().string(),
         prefix);
  fail(ErrorKind::InvalidArgument, "{} keys start with {:?}; give more digits", files.size(),
       prefix);
}

std::string assembly_of(const cache::Entry& entry) {
  const cache::EntryLabel& label = entry.label;
  const codegen_gpu::Driver* driver = codegen_gpu::driver_named(label.kind);
  if (label.kind != "kernel" && driver == nullptr) return "";
  std::string text;
  for (const auto& [name, code] :
       driver != nullptr ? driver->assembly(entry.payload, driver->architecture(label.isa))
                         : disassemble(entry.payload, "x86-64"))
    text += fmt::format("{}:\n{}", name, code);
  return text;
}

void print_section(std::ostream& out, std::string_view title, std::string_view text) {
  if (text.empty()) return;
  fmt::print(out, "\n{}\n", title);
  for (const auto line : std::views::split(text.substr(0, text.find_last_not_of('\n') + 1), '\n')) {
    std::string own(line.begin(), line.end());
    std::ranges::replace(own, '\t', ' ');
    fmt::print(out, "  {}\n", printable(own));
  }
}

}  // namespace

std::vector<ListedEntry> select_entries(const CommandContext& context) {
  const cache::Store store = context.options.store();
  store.require_trust();
  std::vector<ListedEntry> selected;
  for (const cache::EntryFile& file : store.files()) {
    std::optional<cache::Entry> entry = store.read(file.key);
    if (!entry && !store.has(file.key)) continue;  // Another process has just removed it.
    cache::EntryLabel label =
        entry ? std::move(entry->label) : cache::EntryLabel{std::string(kDamaged), "", ""};
    if ((context.kind.empty() || label.kind == context.kind) &&
        (context.isa.empty() || label.isa == context.isa) && mentions(label, context.match)) {
      label.details.clear();
      selected.push_back({file, std::move(label)});
    }
  }
  return selected;
}

void list_cache(const CommandContext& context) {
  std::vector<ListedEntry> entries = select_entries(context);
  sort_entries(entries, context.sort);
  if (context.reverse) std::ranges::reverse(entries);
  if (context.json) {
    Json list = Json::array();
    for (const ListedEntry& entry : entries) list.push_back(summary_of(entry, entry.label));
    print_json(context.out, list);
    return;
  }
  if (entries.empty()) {
    fmt::print(context.out, "no entries found in {}\n",
               printable(context.options.store().folder()));
    return;
  }
  std::vector<std::vector<std::string>> rows{
      {"KEY", "KIND", "ISA", "SIZE", "TIME", "LAST USED", "DESCRIPTION"}};
  for (const ListedEntry& entry : entries) {
    const cache::EntryLabel& label = entry.label;
    rows.push_back({entry.key.substr(0, kKeyDigitsShown), label.kind, label.isa,
                    size_text(entry.bytes), fmt::format("{:.2f} s", label.seconds),
                    time_text(entry.used), label.description});
  }
  print_table(context.out, rows, {3, 4});
}

void show_entry(const CommandContext& context) {
  const cache::Store store = context.options.store();
  store.require_trust();
  const cache::EntryFile file = find_entry(store, lower_case(context.key));
  std::optional<cache::Entry> entry = store.read(file.key);
  if (!entry) fail(ErrorKind::Io, "entry {} is damaged", file.key);
  cache::EntryLabel& label = entry->label;
  label.details["assembly"] = assembly_of(*entry);

  Json report = summary_of(file, label);
  for (const char* name : {"ops", "lines", "loops", "source", "assembly"})
    report[name] = label.details[name];
  std::string parts;
  for (const auto& [name, value] : label.details) {
    if (!name.starts_with(kKeyPartPrefix)) continue;
    report["key_parts"][name.substr(kKeyPartPrefix.size())] = value;
    parts += fmt::format("{}: {}\n", name.substr(kKeyPartPrefix.size()), value);
  }
  if (context.json) {
    print_json(context.out, report);
    return;
  }
  print_table(context.out, {{"key", file.key},
                            {"kind", label.kind},
                            {"description", label.description},
                            {"isa", label.isa},
                            {"size", size_text(file.bytes)},
                            {"compile time", fmt::format("{:.3f} s", label.seconds)},
                            {"written", written_text(label)},
                            {"last used", time_text(file.used)},
                            {"ops", label.details["ops"]},
                            {"source lines", label.details["lines"]}});
  print_section(context.out, "parts of the key", parts);
  for (const char* name : {"loops", "source", "assembly"})
    print_section(context.out, name, label.details[name]);
}

void summarize_cache(const CommandContext& context) {
  struct Total {
    std::size_t entries = 0;
    std::uintmax_t bytes = 0;
  };
  Total all;
  std::map<std::string, Total> kinds;
  for (const ListedEntry& entry : select_entries(context)) {
    for (Total* total : {&all, &kinds[entry.label.kind]})
      *total = {total->entries + 1, total->bytes + entry.bytes};
  }
  const std::string folder = context.options.store().folder();
  const std::uintmax_t limit = context.options.cache_max_size;
  Json report = {{"folder", folder},
                 {"entries", all.entries},
                 {"bytes", all.bytes},
                 {"max_bytes", limit},
                 {"kinds", Json::object()}};
  std::vector<std::vector<std::string>> rows{{"folder", folder},
                                             {"entries", std::to_string(all.entries)},
                                             {"size", size_text(all.bytes)},
                                             {"limit", limit == 0 ? "none" : size_text(limit)}};
  for (const auto& [kind, total] : kinds) {
    report["kinds"][kind] = {{"entries", total.entries}, {"bytes", total.bytes}};
    rows.push_back(
        {kind, fmt::format("{}, {}", entries_text(total.entries), size_text(total.bytes))});
  }
  context.json ? print_json(context.out, report) : print_table(context.out, rows);
}

}  // namespace braze::api
