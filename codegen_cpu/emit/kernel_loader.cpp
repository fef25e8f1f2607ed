#include "codegen_cpu/emit/kernel_loader.h"

#include <algorithm>
#include <chrono>
#include <functional>
#include <unordered_map>

#include "codegen/jit/compiler.h"
#include "support/fork_safe_mutex.h"
#include "support/log.h"
#include "support/worker_threads.h"

namespace braze::codegen_cpu {
namespace {

/// One distinct text.
struct Unit {
  const KernelSource* source = nullptr;
  Digest key;
  std::shared_ptr<const LoadedCode> code;
};

std::shared_ptr<const LoadedCode> load_cached(const Unit& unit, const cache::CodeStore& cache) {
  const std::optional<std::string> object = cache.get(unit.key);
  if (!object) return nullptr;
  try {
    return std::make_shared<const LoadedCode>(*object, unit.source->description);
  } catch (const Error& error) {
    log_info("cache", "replacing entry {}: {}", unit.key.hex(), error.what());
    return nullptr;
  }
}

/// Parsed once in a process, by the first kernel that needs it.
const Header& prelude_for(Isa isa) {
  static auto& preludes = *new std::map<Isa, Header>;
  const std::scoped_lock lock(fork_safe_mutex<Header>());
  if (!preludes.contains(isa)) preludes.emplace(isa, precompile_header(prelude_source(), isa));
  return preludes.at(isa);
}

std::shared_ptr<const LoadedCode> compile(const Unit& unit, Isa isa,
                                          const cache::CodeStore* cache) {
  const KernelSource& source = *unit.source;
  const Header& prelude = prelude_for(isa);
  const auto start = std::chrono::steady_clock::now();
  const std::string object = compile_to_object(source.text, isa, &prelude);
  const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
  log_debug("jit", "compiled {} in {:.0f} ms", source.description, took.count() * 1e3);

  auto code = std::make_shared<const LoadedCode>(object, source.description);
  if (cache != nullptr) {
    cache::EntryLabel label{"kernel", source.description, std::string(name(isa)), took.count()};
    if (source.details) label.details = source.details();
    label.details["source"] = source.text;
    cache->put(unit.key, std::move(label), object);
  }
  return code;
}

}  // namespace

LoadedKernels load_kernels(std::span<const KernelSource> sources, Isa isa,
                           const cache::CodeStore* cache) {
  const std::string context = digest_parts({compiler_fingerprint(isa), prelude_source()}).hex();
  std::unordered_map<std::string_view, Unit> units;
  std::vector<Unit*> missing;
  for (const KernelSource& source : sources) {
    Unit& unit = units[source.text];
    if (unit.source != nullptr) continue;
    unit.source = &source;
    unit.key = digest_parts({context, source.text});
    if (cache != nullptr) unit.code = load_cached(unit, *cache);
    if (!unit.code) missing.push_back(&unit);
  }

  // The longest go first, so that the workers finish together.
  std::ranges::sort(missing, std::greater(), [](const Unit* u) { return u->source->text.size(); });
  run_on_workers("compiling kernels", missing.size(),
                 [&](std::size_t i) { missing[i]->code = compile(*missing[i], isa, cache); });

  LoadedKernels loaded;
  for (const KernelSource& source : sources) loaded.code.push_back(units.at(source.text).code);
  loaded.counts.compiled = static_cast<int>(missing.size());
  loaded.counts.cache_hits = static_cast<int>(units.size() - missing.size());
  loaded.counts.cache_misses = cache != nullptr ? loaded.counts.compiled : 0;
  return loaded;
}

}  // namespace braze::codegen_cpu
