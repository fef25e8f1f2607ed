#include "api/models/exporting.h"

#include <algorithm>
#include <array>
#include <iterator>
#include <sstream>

#include "api/compiler/compile.h"
#include "api/models/argument_binder.h"
#include "api/models/weight_folding.h"
#include "cache/overlay_store.h"
#include "graph/passes/passes.h"
#include "support/files.h"
#include "support/text.h"
#include "support/version.h"

namespace braze::api {
namespace {

constexpr std::array<std::string_view, 3> kStoredOptions = {"quantize", "fuse", "autotune"};

std::vector<std::string> take_list(std::map<std::string, std::string>& arguments,
                                   const std::string& key) {
  std::string text = lower_case(std::exchange(arguments[key], ""));
  std::ranges::replace(text, ',', ' ');
  std::istringstream words(text);
  return {std::istream_iterator<std::string>(words), {}};
}

bool is_cpu(const Target& target) { return target.driver == nullptr; }

/// Compiling the result with the same options rounds nothing more.
ClosedGraph with_rounded_weights(ClosedGraph closed, const std::vector<Options>& variants) {
  const Options& options = variants.at(0);
  Quantization quantization = options.quantize;
  quantization.activations &= std::ranges::any_of(variants, is_cpu, &Options::target);
  // As in the pipeline, which so leaves attention alone.
  if (options.fuse) closed.graph = fuse_attention(std::move(closed.graph));
  closed.graph = quantize_layers(std::move(closed.graph), quantization);
  return fold_weights(closed, options);
}

}  // namespace

std::vector<Options> parse_export_options(std::map<std::string, std::string> arguments) {
  const std::vector<std::string> isas = take_list(arguments, "isa");
  const std::vector<std::string> names = take_list(arguments, "target");
  Options options = parse_options(arguments);
  options.freeze = true;
  std::vector<Target> targets;
  std::ranges::transform(names, std::back_inserter(targets), parse_target);
  if (targets.empty()) targets.push_back(options.target);
  if (!isas.empty() && std::ranges::none_of(targets, is_cpu)) targets.emplace_back();

  std::vector<Options> variants;
  for (const Target& target : targets) {
    options.target = target;
    if (isas.empty() || !is_cpu(target)) {
      variants.push_back(options);
      continue;
    }
    for (const std::string& level : isas) {
      Options& variant = variants.emplace_back(options);
      variant.isa = parse_isa(level);
      demand(!options.autotune || host_supports(variant.isa),
             "autotune cannot time code for {} on this processor", level);
    }
  }
  return variants;
}

void export_model(ModelFile model, const std::vector<Options>& variants,
                  const std::filesystem::path& path) {
  for (ClosedGraph& closed : model.graphs) {
    closed.graph = eliminate_dead_code(std::move(closed.graph));
    std::erase_if(closed.guards, [](const Guard& guard) { return provably_le(0, guard.margin); });
    [[maybe_unused]] const ArgumentBinder can_bind(closed);
  }
  model.release = version();
  for (const OptionSpec& spec : option_table()) {
    if (std::ranges::count(kStoredOptions, spec.key) > 0)
      model.options[std::string(spec.key)] = spec.print(variants.at(0));
  }
  // Inside, so that a path that cannot be written is refused before any compiling.
  replace_file(path, [&](std::ostream& out) {
    for (ClosedGraph& closed : model.graphs) {
      if (variants[0].quantize.bits != 0)
        closed = with_rounded_weights(std::move(closed), variants);
    }
    for (const Options& options : variants) {
      const cache::OverlayStore code(model.code,
                                     options.cache ? std::optional(options.store()) : std::nullopt);
      for (const ClosedGraph& closed : model.graphs)
        listing(closed.graph, options, Listing::Source, &code);
      if (is_cpu(options.target)) {
        model.isas.emplace_back(name(options.isa));
      } else {
        model.gpus.push_back(to_string(options.target));
      }
    }
    write_model(model, out);
  });
}

}  // namespace braze::api
