#include "braze/model.h"

#include "api/models/imported_model.h"
#include "api/models/onnx_file.h"
#include "api/models/stored_model.h"

namespace braze {

using namespace api;

std::unique_ptr<LoadedModel> api::load_model(const std::filesystem::path& path,
                                             const Settings& settings) {
  if (!is_onnx_file(path)) return std::make_unique<StoredModel>(OpenedModel(path), settings);
  return std::make_unique<ImportedModel>(read_onnx_file(path), parse_options(settings));
}

std::vector<Port> Model::inputs() const { return loaded_->inputs; }

std::vector<Port> Model::outputs() const { return loaded_->outputs; }

std::vector<Tensor> Model::run(std::span<const Tensor> arguments) const {
  return call_natively(*loaded_, views_of(arguments));
}

Model load(const std::filesystem::path& path, const Settings& settings) {
  std::shared_ptr<const LoadedModel> loaded = load_model(path, settings);
  loaded->prepare(thread_count());
  return Model(std::move(loaded));
}

}  // namespace braze
