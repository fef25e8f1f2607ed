#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "api/compiler/options.h"
#include "api/files/model_file.h"

namespace braze::api {

/// One set of options for each x86 level and GPU that `isa` and `target` list among `arguments`.
/// Without either, it is the one set that compiling would use.
std::vector<Options> parse_export_options(std::map<std::string, std::string> arguments);

/// Generates the model's code under each of `variants`, and writes the file.
void export_model(ModelFile model, const std::vector<Options>& variants,
                  const std::filesystem::path& path);

}  // namespace braze::api
