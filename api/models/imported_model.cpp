#include "api/models/imported_model.h"

#include <algorithm>

#include "api/models/native_caller.h"
#include "api/models/onnx_file.h"
#include "runtime/tensor.h"

namespace braze::api {

using namespace capture;

namespace {

constexpr std::size_t kMostVersions = 64;
constexpr int kMostImportsPerCall = 3;

Port port_of(const OnnxPort& given) {
  Port port{given.name, capture::dtype_of(given.type).value_or(DType::F32), {}};
  for (const OnnxPort::Extent& extent : given.shape.value_or(std::vector<OnnxPort::Extent>()))
    port.shape.push_back(std::max(extent.size, Port::kDynamic));
  return port;
}

/// Runs the start of a model, on the stream and with the seeds of the call that needs it.
class Prober final : public NativeCaller {
 public:
  Prober(Caller& outer, void* stream) : outer_(outer), stream_(stream) {}

  std::int64_t draw_seed() override { return outer_.seed(0); }
  void* stream() override { return stream_; }
  void check_interrupt() override { outer_.check_interrupt(); }

 private:
  Caller& outer_;
  void* stream_;
};

}  // namespace

ImportedModel::ImportedModel(OnnxModel model, Options options, Declared shapes)
    : model_(std::move(model)),
      options_(std::move(options)),
      shapes_(shapes),
      keeps_precision_(unquantized_nodes(model_, options_)) {
  options_.freeze = true;
  memory = memory_of(options_.target);
  std::ranges::transform(model_.graph.inputs, std::back_inserter(inputs), port_of);
  std::ranges::transform(model_.graph.outputs, std::back_inserter(outputs), port_of);
}

void ImportedModel::prepare(int threads) const {
  OnnxRequest request{.shapes = {}, .keeps_precision = keeps_precision_};
  for (const OnnxPort& port : model_.graph.inputs) {
    if (!port.shape) return;
    auto& shape = request.shapes.emplace_back();
    for (const OnnxPort::Extent& extent : *port.shape) {
      if (extent.size < 0) return;
      shape.push_back({extent.size});
    }
  }
  bool needs_data = false;
  request.probe = [&](const ClosedGraph&) -> std::vector<std::int64_t> {
    needs_data = true;
    fail(ErrorKind::Unsupported, "there is no call yet");
  };
  try {
    const std::scoped_lock lock(compile_mutex_);
    compile(request, threads);
  } catch (const Error& error) {
    const bool may_follow_shapes =
        error.kind() == ErrorKind::InvalidArgument || error.kind() == ErrorKind::Index;
    if (!needs_data && !(may_follow_shapes && shapes_ == Declared::Hints)) throw;
  }
}

void ImportedModel::run(Caller& caller, std::span<const DLTensor> arguments, int threads) const {
  std::vector<Version> tried;
  for (int imports = 0; imports < kMostImportsPerCall;) {
    Version version = find(arguments, tried);
    if (!version) {
      OnnxRequest request = request_for(arguments);
      void* const stream = memory.device_type != kDLCPU ? caller.stream() : nullptr;
      request.probe = [&](ClosedGraph start) {
        Prober prober(caller, stream);
        const Runner runner(std::move(start), options_, memory, threads);
        prober.run(runner, arguments, threads);
        const Tensor list = prober.take_results(true)[0];
        const std::span values = list.elements<std::int64_t>();
        return std::vector(values.begin(), values.end());
      };
      caller.begin_steps();
      const std::shared_ptr<void> resuming(nullptr, [&](void*) { caller.end_steps(); });
      const std::scoped_lock lock(compile_mutex_);
      version = find(arguments, tried);
      if (!version) {
        ++imports;
        version = compile(request, threads);
      }
    }
    try {
      return caller.run(*version, arguments, threads);
    } catch (const GuardFailure&) {
      tried.push_back(std::move(version));
    }
  }
  fail(ErrorKind::Runtime,
       "a size of the model follows from a rounding error, and does not settle");
}

/// Dynamic extents that are equal now are taken to stay so, and those of 0 or 1 to stay that.
OnnxRequest ImportedModel::request_for(std::span<const DLTensor> arguments) const {
  Shapes shapes;
  for (const DLTensor& tensor : arguments)
    shapes.emplace_back(tensor.shape, tensor.shape + tensor.ndim);
  if (shapes_ == Declared::Binding) check_shapes(model_.graph, shapes);
  OnnxRequest request{.shapes = {}, .keeps_precision = keeps_precision_};
  for (std::size_t k = 0; k < shapes.size(); ++k) {
    const std::optional<DType> dtype = from_dlpack(arguments[k].dtype);
    demand(dtype == inputs[k].dtype, "input {:?} is {}, but must be {}", inputs[k].name,
           dtype ? dtype_name(*dtype) : "of an unknown dtype", dtype_name(inputs[k].dtype));
    auto& shape = request.shapes.emplace_back();
    for (const std::int64_t size : shapes[k]) {
      const auto& declared = inputs[k].shape;
      const bool is_fixed =
          size < 2 || (declared.size() == shapes[k].size() && declared[shape.size()] == size);
      shape.push_back({size, is_fixed ? "" : std::to_string(size)});
    }
  }
  return request;
}

ImportedModel::Version ImportedModel::find(std::span<const DLTensor> arguments,
                                           std::span<const Version> tried) const {
  const std::scoped_lock lock(list_mutex_);
  const auto found = std::ranges::find_if(versions_, [&](const Version& version) {
    return std::ranges::count(tried, version) == 0 && version->takes(arguments);
  });
  if (found == versions_.end()) return nullptr;
  versions_.splice(versions_.begin(), versions_, found);
  return versions_.front();
}

ImportedModel::Version ImportedModel::compile(const OnnxRequest& request, int threads) const {
  auto version =
      std::make_shared<const Runner>(import_onnx(model_, request), options_, memory, threads);
  const std::scoped_lock lock(list_mutex_);
  versions_.push_front(version);
  if (versions_.size() > kMostVersions) versions_.pop_back();
  return version;
}

}  // namespace braze::api
