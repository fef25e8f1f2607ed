#include <algorithm>
#include <list>
#include <mutex>

#include "api/models/runner.h"
#include "braze/compile.h"
#include "capture/cpp/shape_history.h"
#include "codegen_gpu/driver/driver.h"
#include "runtime/overlap.h"
#include "runtime/owned_tensor.h"

namespace braze::detail {

using namespace api;

namespace {

constexpr std::size_t kMostVersions = 64;

}  // namespace

struct Versions::State {
  std::shared_ptr<const Runner> version_for(std::span<const DLTensor> arguments, const Body& body) {
    const std::scoped_lock lock(mutex);
    const auto found =
        std::ranges::find_if(versions, [&](const auto& runner) { return runner->fits(arguments); });
    if (found != versions.end()) {
      versions.splice(versions.begin(), versions, found);
    } else {
      versions.push_front(compiled(arguments, body));
      if (versions.size() > kMostVersions) versions.pop_back();
    }
    return versions.front();
  }

  std::shared_ptr<const Runner> compiled(std::span<const DLTensor> arguments, const Body& body) {
    const DLDevice memory = arguments.empty() ? DLDevice{kDLCPU, 0} : arguments[0].device;
    for (const DLTensor& tensor : arguments) {
      demand(tensor.device.device_type == memory.device_type &&
                 (memory.device_type == kDLCPU || codegen_gpu::driver_of(memory) != nullptr),
             "the arguments must all be in host memory, or all on one GPU");
    }
    capture::Trace trace(options.freeze);
    const std::vector<Traced> results = body(history.declare(arguments, trace));
    auto runner = std::make_shared<const Runner>(std::move(trace).finish(results), options, memory,
                                                 thread_count());
    ++compilations;
    return runner;
  }

  Options options;
  std::recursive_mutex mutex;  ///< A body may call its own function on real tensors.
  capture::ShapeHistory history;
  std::list<std::shared_ptr<const Runner>> versions;  ///< The most recently used first.
  int compilations = 0;
};

Versions::Versions(const Settings& settings) : state_(std::make_shared<State>()) {
  state_->options = parse_options(settings);
}

std::vector<Tensor> Versions::run(std::span<const Tensor> arguments, const Body& body) const {
  std::vector<DLTensor> views = views_of(arguments);
  std::vector<Tensor> copies;
  for (DLTensor& view : views) {
    if (has_negative_stride(view)) view = copies.emplace_back(row_major_copy(view)).view();
  }
  return call_natively(*state_->version_for(views, body), views);
}

int Versions::compilations() const {
  const std::scoped_lock lock(state_->mutex);
  return state_->compilations;
}

}  // namespace braze::detail
