#include "deploy/loaded_model.h"

#include <algorithm>

#include "codegen_gpu/architecture.h"
#include "codegen_gpu/driver/gpu.h"
#include "support/version.h"

namespace braze {
namespace {

/// The file's code, and behind that the cache, for what has to be rebuilt.
class StoredCode final : public CodeStore {
 public:
  StoredCode(const ModelFile& file, const Options& options)
      : code_(file.code), cache_(options.cache ? std::optional(options.store()) : std::nullopt) {}

  [[nodiscard]] std::optional<std::string> get(const Digest& key) const override {
    if (const auto found = code_.find(key.hex()); found != code_.end()) return found->second;
    return cache_ ? cache_->get(key) : std::nullopt;
  }

  void put(const Digest& key, EntryLabel label, std::string_view payload) const override {
    if (cache_) cache_->put(key, std::move(label), payload);
  }

 private:
  const std::map<std::string, std::string>& code_;
  std::optional<Store> cache_;
};

/// What makes the most of the file's code.
Options defaults_for(const ModelFile& file) {
  Options options;
  for (const OptionSpec& spec : option_table()) {
    const auto stored = file.options.find(std::string(spec.key));
    if (stored != file.options.end()) spec.parse(options, stored->second);
  }
  // Another release's code may all need rebuilding, and then this processor's own level is best.
  for (const Isa isa : kAllIsas) {
    if (file.release == version() && host_supports(isa) && std::ranges::count(file.isas, name(isa)))
      options.isa = isa;
  }
  if (file.isas.empty() && !file.gpus.empty()) {
    options.target = parse_target(file.gpus[0]);
    if (options.target.kind == Target::Kind::Hip) options.target.architecture.clear();
  }
  return options;
}

/// For a GPU, this also names the stored architecture that fits it, if there is one.
DLDevice choose_memory(const ModelFile& file, Target& target) {
  if (target.kind != Target::Kind::Hip) return {kDLCPU, 0};
  const Gpu gpu = current_gpu();
  const std::string processor = parse_architecture(gpu.architecture).processor();
  if (target.architecture.empty() && std::ranges::count(file.gpus, "hip:" + processor) > 0)
    target.architecture = processor;
  return {kDLROCM, gpu.ordinal};
}

}  // namespace

OpenedModel::OpenedModel(const std::filesystem::path& path)
    : mapping(std::make_shared<const MappedFile>(path)) {
  try {
    file = read_model(mapping->bytes(), mapping);
  } catch (const Error& error) {
    fail(error.kind(), "cannot load {:?}: {}", path.string(), error.what());
  }
}

LoadedModel::LoadedModel(OpenedModel opened, const Settings& settings)
    : opened_(std::move(opened)),
      options_(parse_options(settings, defaults_for(file()))),
      memory_(choose_memory(file(), options_.target)) {
  for (const ClosedGraph& closed : file().graphs) versions_.emplace_back(closed);
}

const Runner& LoadedModel::runner_for(std::span<const DLTensor> arguments, int threads) const {
  for (std::size_t k = 1; k < versions_.size(); ++k) {
    std::vector<std::int64_t> symbols(versions_[k].closed.graph.hints.size());
    if (!versions_[k].binder.bind(arguments, symbols)) return runner_of(versions_[k], threads);
  }
  return general_runner(threads);
}

const Runner& LoadedModel::runner_of(Version& version, int threads) const {
  const std::scoped_lock lock(version.mutex);
  if (!version.runner) {
    const StoredCode code(file(), options_);
    version.runner.emplace(version.closed, options_, memory_, threads, &code);
    // Most weights have been packed, and are not read again.
    opened_.mapping->release_pages();
  }
  return *version.runner;
}

}  // namespace braze
