#include "api/models/stored_model.h"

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

/// Names the stored architecture that fits the GPU, if there is one.
void choose_architecture(const ModelFile& file, Target& target) {
  if (memory_of(target).device_type == kDLCPU || !target.architecture.empty()) return;
  const Target fitting{false, target.driver, target.driver->open({})->architecture().processor()};
  if (std::ranges::count(file.gpus, to_string(fitting)) > 0) target = fitting;
}

Port port_of(const std::string& name, const TensorType& type) {
  Port port{name, type.dtype, {}};
  for (const Expr& size : type.shape)
    port.shape.push_back(size.as_constant().value_or(Port::kDynamic));
  return port;
}

}  // namespace

OpenedModel::OpenedModel(const std::filesystem::path& path)
    : mapping(std::make_shared<const MappedFile>(path)) {
  try {
    demand(!mapping->bytes().starts_with("PK"),
           "it is an archive, such as PyTorch's, which only braze.load opens, in Python");
    file = read_model(mapping->bytes(), mapping);
  } catch (const Error& error) {
    fail(error.kind(), "cannot load {:?}: {}", path.string(), error.what());
  }
}

StoredModel::StoredModel(OpenedModel opened, const Settings& settings)
    : opened_(std::move(opened)), options_(parse_options(settings, defaults_for(file()))) {
  choose_architecture(file(), options_.target);
  memory = memory_of(options_.target);
  calling = file().calling;
  const ClosedGraph& general = file().graphs[0];
  for (const std::string& name : general.arguments)
    inputs.push_back(port_of(name, general.input(inputs.size()).type));
  for (const Output& output : general.graph.outputs)
    outputs.push_back(port_of(file().results[outputs.size()], general.graph[output.value].type));
  if (file().has_rounded_weights) {
    demand(options_.quantize == defaults_for(file()).quantize,
           "the file holds only the weights of quantize={:?}; export it without that option to "
           "choose when loading",
           file().options.at("quantize"));
  }
  for (const ClosedGraph& closed : file().graphs) versions_.emplace_back(closed);
}

bool StoredModel::changes(int input) const {
  const Graph& graph = file().graphs[0].graph;
  return std::ranges::count(graph.updates, graph.inputs.at(input), &Update::input) > 0;
}

void StoredModel::run(Caller& caller, std::span<const DLTensor> arguments, int threads) const {
  const auto special =
      std::find_if(versions_.begin() + 1, versions_.end(),
                   [&](const Version& each) { return each.binder.takes(arguments); });
  // If no graph takes these arguments, the general one says why not.
  caller.run(runner_of(special != versions_.end() ? *special : versions_[0], threads), arguments,
             threads);
}

const Runner& StoredModel::runner_of(Version& version, int threads) const {
  const std::scoped_lock lock(version.mutex);
  if (!version.runner) {
    std::map<std::string, std::string> stored = file().code;
    const cache::OverlayStore code(stored,
                                   options_.cache ? std::optional(options_.store()) : std::nullopt);
    version.runner.emplace(version.closed, options_, memory, threads, &code);
    // Most weights have been packed, and are not read again.
    opened_.mapping->release_pages();
  }
  return *version.runner;
}

}  // namespace braze::api
