#include "api/models/loaded_model.h"

#include <algorithm>

#include "cache/overlay_store.h"
#include "codegen_gpu/driver/driver.h"
#include "support/version.h"

namespace braze::api {
namespace {

bool has_gpu(const Target& target) {
  try {
    return target.driver->open({}) != nullptr;
  } catch (const Error&) {
    return false;
  }
}

/// The first of the file's drivers that finds a GPU. If none does, the first says why later.
Target usable_target(const ModelFile& file) {
  std::vector<Target> targets;
  for (const std::string& name : file.gpus) {
    Target& target = targets.emplace_back(parse_target(name));
    demand(target.driver != nullptr, "{:?} is no GPU", name);
    // A card may be of any architecture.
    if (target.driver->memory_type() != kDLCPU) target.architecture.clear();
  }
  const auto found = std::ranges::find_if(targets, has_gpu);
  return found != targets.end() ? *found : targets.front();
}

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
  if (file.isas.empty() && !file.gpus.empty()) options.target = usable_target(file);
  return options;
}

/// For a GPU, this also names the stored architecture that fits it, if there is one.
DLDevice choose_memory(const ModelFile& file, Target& target) {
  if (target.driver == nullptr || target.driver->memory_type() == kDLCPU) return {kDLCPU, 0};
  const std::shared_ptr<const codegen_gpu::Gpu> gpu = target.driver->open({});
  const Target fitting{false, target.driver, gpu->architecture().processor()};
  if (target.architecture.empty() && std::ranges::count(file.gpus, to_string(fitting)) > 0)
    target = fitting;
  return gpu->memory();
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
  if (file().has_rounded_weights) {
    demand(options_.quantize == defaults_for(file()).quantize,
           "the file holds only the weights of quantize={:?}; export it without that option to "
           "choose when loading",
           file().options.at("quantize"));
  }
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
    std::map<std::string, std::string> stored = file().code;
    const cache::OverlayStore code(stored,
                                   options_.cache ? std::optional(options_.store()) : std::nullopt);
    version.runner.emplace(version.closed, options_, memory_, threads, &code);
    // Most weights have been packed, and are not read again.
    opened_.mapping->release_pages();
  }
  return *version.runner;
}

}  // namespace braze::api
