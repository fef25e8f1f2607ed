#include <omp.h>

#include <algorithm>
#include <atomic>
#include <random>

#include "api/models/runner.h"
#include "braze/settings.h"
#include "runtime/owned_tensor.h"

namespace braze {

using namespace api;

namespace {

constexpr int kMostThreads = 4096;
std::atomic<int> chosen_threads = 0;

class NativeCaller final : public Caller {
 public:
  explicit NativeCaller(const Runner& runner)
      : results(runner.closed().graph.outputs.size()), device_(runner.device()) {}

  std::int64_t draw_seed() override {
    std::random_device source;
    return std::uniform_int_distribution<std::int64_t>()(source);
  }
  void* allocate_output(int index, const Layout& layout) override {
    return results[index].emplace(allocate_tensor(layout, device_)).data();
  }
  std::byte* allocate_on_device(std::int64_t bytes) override {
    return arenas_.emplace_back(device_->allocate(bytes)).get();
  }

  std::vector<std::optional<Tensor>> results;

 private:
  const Device* device_;
  std::vector<std::shared_ptr<std::byte>> arenas_;
};

Tensor downloaded(const Tensor& tensor, const Device& device) {
  const Layout layout = layout_of(tensor.view());
  Tensor copy = allocate_tensor(layout);
  device.copy(copy.data(), tensor.data(), layout.byte_span(), nullptr);
  device.wait(nullptr);
  return copy;
}

}  // namespace

int thread_count() {
  const int chosen = chosen_threads;
  return chosen > 0 ? chosen : omp_get_max_threads();
}

void set_thread_count(int count) {
  demand(count >= 0 && count <= kMostThreads, "the thread count is {}, but must be from 0 to {}",
         count, kMostThreads);
  chosen_threads = count;
}

std::vector<DLTensor> api::views_of(std::span<const Tensor> tensors) {
  std::vector<DLTensor> views;
  views.reserve(tensors.size());
  for (const Tensor& tensor : tensors) views.push_back(tensor.view());
  return views;
}

std::vector<Tensor> api::call_natively(const Runner& runner, std::span<const DLTensor> arguments) {
  NativeCaller caller(runner);
  caller.run(runner, arguments, thread_count());
  const bool downloads =
      runner.device() != nullptr && std::ranges::all_of(arguments, [](const DLTensor& tensor) {
        return tensor.device.device_type == kDLCPU;
      });
  std::vector<Tensor> results;
  results.reserve(caller.results.size());
  for (std::optional<Tensor>& result : caller.results)
    results.push_back(downloads ? downloaded(*result, *runner.device()) : std::move(*result));
  return results;
}

}  // namespace braze
