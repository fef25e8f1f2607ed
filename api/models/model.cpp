#include "braze/model.h"

#include "api/models/loaded_model.h"
#include "api/models/runner.h"

namespace braze {

using namespace api;

namespace {

Port port_of(const std::string& name, const TensorType& type) {
  Port port{name, type.dtype, {}};
  for (const Expr& size : type.shape)
    port.shape.push_back(size.as_constant().value_or(Port::kDynamic));
  return port;
}

}  // namespace

std::vector<Port> Model::inputs() const {
  const ClosedGraph& closed = loaded_->file().graphs[0];
  std::vector<Port> ports;
  for (const std::string& name : closed.arguments)
    ports.push_back(port_of(name, closed.input(ports.size()).type));
  return ports;
}

std::vector<Port> Model::outputs() const {
  const Graph& graph = loaded_->file().graphs[0].graph;
  std::vector<Port> ports;
  for (const Output& output : graph.outputs)
    ports.push_back(port_of(loaded_->file().results[ports.size()], graph[output.value].type));
  return ports;
}

std::vector<Tensor> Model::run(std::span<const Tensor> arguments) const {
  const std::vector<DLTensor> views = views_of(arguments);
  return call_natively(loaded_->runner_for(views, thread_count()), views);
}

Model load(const std::filesystem::path& path, const Settings& settings) {
  auto loaded = std::make_shared<const LoadedModel>(OpenedModel(path), settings);
  loaded->general_runner(thread_count());
  return Model(std::move(loaded));
}

}  // namespace braze
