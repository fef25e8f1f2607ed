#include "api/models/native_caller.h"

#include <omp.h>

#include <algorithm>
#include <atomic>
#include <random>

#include "api/models/loaded_model.h"
#include "braze/settings.h"
#include "runtime/owned_tensor.h"

namespace braze {

using namespace api;

namespace {

std::atomic<int> chosen_threads = 0;

bool are_on_host(std::span<const DLTensor> tensors) {
  return std::ranges::all_of(
      tensors, [](const DLTensor& each) { return each.device.device_type == kDLCPU; });
}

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

std::int64_t NativeCaller::draw_seed() {
  std::random_device source;
  return std::uniform_int_distribution<std::int64_t>()(source);
}

void* NativeCaller::allocate_output(int index, const Layout& layout) {
  device_ = runner().device();
  return results_.insert_or_assign(index, allocate_tensor(layout, device_.get()))
      .first->second.data();
}

std::byte* NativeCaller::allocate_on_device(std::int64_t bytes) {
  return arenas_.emplace_back(runner().device()->allocate(bytes)).get();
}

std::vector<Tensor> NativeCaller::take_results(bool on_host) {
  std::vector<Tensor> results;
  results.reserve(results_.size());
  for (auto& [index, result] : results_)
    results.push_back(on_host && device_ ? downloaded(result, *device_) : std::move(result));
  return results;
}

std::vector<Tensor> api::call_natively(const Runner& runner, std::span<const DLTensor> arguments) {
  NativeCaller caller;
  caller.run(runner, arguments, thread_count());
  return caller.take_results(are_on_host(arguments));
}

std::vector<Tensor> api::call_natively(const LoadedModel& model,
                                       std::span<const DLTensor> arguments) {
  NativeCaller caller;
  model.run(caller, arguments, thread_count());
  return caller.take_results(are_on_host(arguments));
}

}  // namespace braze
