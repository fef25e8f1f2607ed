#include <cstring>

#include "api/models/imported_model.h"
#include "api/models/native_caller.h"
#include "api/onnx_runtime/graphs.h"
#include "runtime/tensor.h"
#include "support/log.h"
#include "support/text.h"
#include "support/version.h"

// ONNX Runtime's plugin interface: a factory makes a provider for each session, which compiles
// groups of nodes to kernels.

namespace braze::api {
namespace {

template <class Action>
OrtStatus* reporting(const Action& action) noexcept {
  try {
    action();
    return nullptr;
  } catch (const std::exception& error) {
    return Ort::GetApi().CreateStatus(ORT_EP_FAIL, fmt::format("braze: {}", error.what()).c_str());
  }
}

/// Writes into ONNX Runtime's outputs, if their sizes are sure and they are in the right memory.
class DirectCaller final : public NativeCaller {
 public:
  explicit DirectCaller(Ort::KernelContext context) : context_(context) {}

  void* allocate_output(int index, const Layout& layout) override {
    if (runner().device() != nullptr || runner().reads_sizes())
      return NativeCaller::allocate_output(index, layout);
    return context_.GetOutput(index, layout.sizes).GetTensorMutableRawData();
  }

  void copy_other_results() {
    std::size_t index = 0;
    for (const Tensor& result : take_results(true)) {
      void* output = context_.GetOutput(index++, result.shape()).GetTensorMutableRawData();
      if (const auto bytes = layout_of(result.view()).byte_span())
        std::memcpy(output, result.data(), bytes);
    }
  }

 private:
  Ort::KernelContext context_;
};

struct Kernel : OrtNodeComputeInfo {
  Kernel(capture::OnnxModel graph, const Options& options, int threads)
      : OrtNodeComputeInfo{},
        model(std::move(graph), options, ImportedModel::Declared::Hints),
        threads(threads) {
    model.prepare(threads);
    ort_version_supported = ORT_API_VERSION;
    CreateState = [](OrtNodeComputeInfo*, OrtNodeComputeContext*, void** state) -> OrtStatus* {
      *state = nullptr;
      return nullptr;
    };
    Compute = [](OrtNodeComputeInfo* self, void*, OrtKernelContext* context) {
      return reporting([&] { static_cast<Kernel*>(self)->run(Ort::KernelContext(context)); });
    };
    ReleaseState = [](OrtNodeComputeInfo*, void*) {};
  }

  void run(Ort::KernelContext context) const {
    std::vector<Layout> layouts(context.GetInputCount());
    std::vector<DLTensor> arguments;
    for (Layout& layout : layouts) {
      const Ort::ConstValue input = context.GetInput(arguments.size());
      layout = row_major(model.inputs.at(arguments.size()).dtype,
                         input.GetTensorTypeAndShapeInfo().GetShape());
      arguments.push_back(view_of(layout, input.GetTensorRawData()));
    }
    DirectCaller caller(context);
    model.run(caller, arguments, threads);
    caller.copy_other_results();
  }

  ImportedModel model;
  int threads;
};

struct Provider : OrtEp {
  Provider(std::string own_name, Ort::ConstSessionOptions session)
      : OrtEp{}, name(std::move(own_name)) {
    Settings settings = settings_in(session);
    const std::string count =
        settings.contains("threads") ? settings.extract("threads").mapped() : "";
    threads = count.empty() ? thread_count() : std::atoi(count.c_str());
    demand(threads > 0 && threads <= kMostThreads, "threads is {:?}, but must be from 1 to {}",
           count, kMostThreads);
    options = parse_options(settings);
    set_log_levels(options.log);

    ort_version_supported = ORT_API_VERSION;
    GetName = [](const OrtEp* self) noexcept {
      return static_cast<const Provider*>(self)->name.c_str();
    };
    GetCapability = [](OrtEp*, const OrtGraph* graph, OrtEpGraphSupportInfo* support) noexcept {
      return reporting([&] { claim(Ort::ConstGraph(graph), support); });
    };
    Compile = [](OrtEp* self, const OrtGraph** graphs, const OrtNode** fused, std::size_t count,
                 OrtNodeComputeInfo** kernels, OrtNode**) noexcept {
      return reporting([&] {
        const auto& provider = *static_cast<Provider*>(self);
        std::vector<std::unique_ptr<Kernel>> all(count);
        for (std::size_t k = 0; k < count; ++k) {
          all[k] = std::make_unique<Kernel>(
              model_of(Ort::ConstGraph(graphs[k]), Ort::ConstNode(fused[k])), provider.options,
              provider.threads);
        }
        for (std::size_t k = 0; k < count; ++k) kernels[k] = all[k].release();
      });
    };
    ReleaseNodeComputeInfos = [](OrtEp*, OrtNodeComputeInfo** kernels, std::size_t count) noexcept {
      for (OrtNodeComputeInfo* kernel : std::span(kernels, count))
        delete static_cast<Kernel*>(kernel);
    };
  }

  /// ONNX Runtime puts a provider's options among the session's, behind a prefix.
  [[nodiscard]] Settings settings_in(Ort::ConstSessionOptions session) const {
    OrtKeyValuePairs* entries = nullptr;
    Ort::ThrowOnError(Ort::GetApi().GetSessionOptionsConfigEntries(session, &entries));
    const std::string prefix = "ep." + lower_case(name) + ".";
    Settings settings;
    for (const auto& [key, value] : Ort::KeyValuePairs(entries).GetKeyValuePairs()) {
      if (key.starts_with(prefix)) settings[key.substr(prefix.size())] = value;
    }
    return settings;
  }

  static void claim(Ort::ConstGraph graph, OrtEpGraphSupportInfo* support) {
    const OrtNodeFusionOptions fusion{.ort_version_supported = ORT_API_VERSION,
                                      .drop_constant_initializers = true};
    for (const std::vector<Ort::ConstNode>& group : claimed_groups(graph)) {
      const std::vector<const OrtNode*> nodes(group.begin(), group.end());
      Ort::ThrowOnError(Ort::GetEpApi().EpGraphSupportInfo_AddNodesToFuse(support, nodes.data(),
                                                                          nodes.size(), &fusion));
    }
  }

  std::string name;
  Options options;
  int threads = 1;
};

struct Factory : OrtEpFactory {
  explicit Factory(const char* own_name) : OrtEpFactory{}, name(own_name) {
    ort_version_supported = ORT_API_VERSION;
    GetName = [](const OrtEpFactory* self) noexcept {
      return static_cast<const Factory*>(self)->name.c_str();
    };
    GetVendor = [](const OrtEpFactory*) noexcept { return "braze"; };
    GetVendorId = [](const OrtEpFactory*) noexcept { return std::uint32_t{0}; };
    GetVersion = [](const OrtEpFactory* self) noexcept {
      return static_cast<const Factory*>(self)->release.c_str();
    };
    // Its tensors are in host memory, even where it computes on a GPU.
    GetSupportedDevices = [](OrtEpFactory* self, const OrtHardwareDevice* const* devices,
                             std::size_t count, OrtEpDevice** served, std::size_t room,
                             std::size_t* found) noexcept -> OrtStatus* {
      *found = 0;
      for (const OrtHardwareDevice* device : std::span(devices, count)) {
        if (room == 0 || Ort::ConstHardwareDevice(device).Type() != OrtHardwareDeviceType_CPU)
          continue;
        *found = 1;
        return Ort::GetEpApi().CreateEpDevice(self, device, nullptr, nullptr, served);
      }
      return nullptr;
    };
    CreateEp = [](OrtEpFactory* self, const OrtHardwareDevice* const*,
                  const OrtKeyValuePairs* const*, std::size_t, const OrtSessionOptions* session,
                  const OrtLogger*, OrtEp** provider) noexcept {
      return reporting([&] {
        *provider =
            new Provider(static_cast<Factory*>(self)->name, Ort::ConstSessionOptions(session));
      });
    };
    ReleaseEp = [](OrtEpFactory*, OrtEp* provider) noexcept {
      delete static_cast<Provider*>(provider);
    };
    CreateAllocator = [](OrtEpFactory*, const OrtMemoryInfo*, const OrtKeyValuePairs*,
                         OrtAllocator** allocator) noexcept -> OrtStatus* {
      *allocator = nullptr;
      return nullptr;
    };
    ReleaseAllocator = [](OrtEpFactory*, OrtAllocator*) noexcept {};
    CreateDataTransfer = [](OrtEpFactory*, OrtDataTransferImpl** transfer) noexcept -> OrtStatus* {
      *transfer = nullptr;
      return nullptr;
    };
    IsStreamAware = [](const OrtEpFactory*) noexcept { return false; };
  }

  std::string name;
  std::string release{version()};
};

}  // namespace
}  // namespace braze::api

extern "C" BRAZE_API OrtStatus* CreateEpFactories(const char* name, const OrtApiBase* base,
                                                  const OrtLogger* /*logger*/,
                                                  OrtEpFactory** factories, std::size_t room,
                                                  std::size_t* count) {
  const OrtApi* api = base->GetApi(ORT_API_VERSION);
  if (api == nullptr) {
    const std::string message =
        fmt::format("braze needs ONNX Runtime 1.{} or later", ORT_API_VERSION);
    return base->GetApi(1)->CreateStatus(ORT_EP_FAIL, message.c_str());
  }
  Ort::InitApi(api);
  *count = std::min<std::size_t>(room, 1);
  if (room > 0) factories[0] = new braze::api::Factory(name);
  return nullptr;
}

extern "C" BRAZE_API OrtStatus* ReleaseEpFactory(OrtEpFactory* factory) {
  delete static_cast<braze::api::Factory*>(factory);
  return nullptr;
}
