#include "api/compiler/graph_cache.h"

#include <fmt/ranges.h>

#include <ranges>
#include <vector>

#include "api/compiler/stats.h"
#include "codegen/jit/compiler.h"
#include "support/log.h"
#include "support/text.h"
#include "support/version.h"

namespace braze::api {
namespace {

constexpr std::size_t kEntriesCompared = 5000;
constexpr std::size_t kChangesNamed = 4;

std::vector<std::string> changes(const cache::EntryLabel& earlier, const GraphEntry::Parts& parts) {
  std::map<std::string, std::pair<std::string, std::string>> values;
  for (const auto& [name, value] : earlier.details) {
    if (name.starts_with(kKeyPartPrefix)) values[name.substr(kKeyPartPrefix.size())].first = value;
  }
  for (const auto& [name, value] : parts) values[name].second = value;
  std::vector<std::string> found;
  for (const auto& [name, both] : values) {
    if (both.first != both.second)
      found.push_back(fmt::format("{} was {:?} and is {:?}", name, both.first, both.second));
  }
  return found;
}

}  // namespace

GraphEntry::GraphEntry(std::string kind, std::string name, Parts parts, const Options& options)
    : kind_(std::move(kind)),
      name_(printable(std::move(name))),
      parts_(std::move(parts)),
      store_(options.store()),
      isa_(codegen::name(options.isa)) {
  set_log_levels(options.log);
  parts_["braze"] = fmt::format("{} {}", version(), build_id());
  parts_["compiler"] = compiler_version();
  parts_["AMX"] = codegen::host_has_amx_float16(options.isa) ? "with float16"
                  : codegen::host_has_amx(options.isa)       ? "yes"
                                                             : "no";
  parts_["fast bfloat16"] = codegen::host_has_fast_bf16(options.isa) ? "yes" : "no";
  for (const auto& [key, text] : options.on_code()) parts_["option " + key] = text;
  key_ = digest(fmt::format("{} {}", kind_, parts_));
}

std::optional<std::string> GraphEntry::load() const {
  std::optional<std::string> payload = store_.get(key_);
  if (!payload && log_enabled(LogLevel::Info, "cache"))
    log_info("cache", "miss for {}{}: {}", kind_ == "graph" ? "" : "the " + kind_ + " of ", name_,
             why_missing());
  return payload;
}

void GraphEntry::count(bool is_hit) {
  ++(is_hit ? stats().graph_cache_hits : stats().graph_cache_misses);
}

void GraphEntry::save(std::string_view payload, double seconds, Parts details) const {
  for (const auto& [name, value] : parts_) details[std::string(kKeyPartPrefix) + name] = value;
  store_.put(key_, {kind_, name_, isa_, seconds, std::move(details)}, payload);
}

std::string GraphEntry::why_missing() const {
  std::vector<cache::EntryFile> files;
  try {
    store_.require_trust();
    files = store_.files();
  } catch (const Error& error) {
    return error.what();
  }
  std::optional<std::vector<std::string>> fewest;
  for (const cache::EntryFile& file :
       files | std::views::reverse | std::views::take(kEntriesCompared)) {
    if (file.key == key_.hex()) return "its entry is damaged";
    const std::optional<cache::Entry> entry = store_.read(file.key);
    if (!entry || entry->label.kind != kind_ || entry->label.description != name_) continue;
    std::vector<std::string> found = changes(entry->label, parts_);
    if (!fewest || found.size() < fewest->size()) fewest = std::move(found);
  }
  if (!fewest) return fmt::format("no {} of that name is in the cache", kind_);
  const std::size_t count = fewest->size();
  fewest->resize(std::min(count, kChangesNamed));
  if (count > kChangesNamed) fewest->push_back(fmt::format("and {} more", count - kChangesNamed));
  return fmt::format("since the nearest entry, {}", fmt::join(*fewest, "; "));
}

}  // namespace braze::api
