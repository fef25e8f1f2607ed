#include "api/models/runner.h"

#include <cstring>

#include "api/compiler/compile.h"
#include "runtime/overlap.h"
#include "runtime/owned_tensor.h"

namespace braze::api {
namespace {

bool is_in(const DLTensor& tensor, DLDevice memory) {
  return tensor.device.device_type == memory.device_type &&
         (memory.device_type == kDLCPU || tensor.device.device_id == memory.device_id);
}

Tensor placed_copy(const DLTensor& tensor, const Layout& layout, const Device* device,
                   void* stream) {
  if (device != nullptr && conforms(tensor, layout)) {
    Tensor uploaded = allocate_tensor(layout, device);
    device->copy(uploaded.data(), data_of(tensor), layout.byte_span(), stream);
    device->wait(stream);
    return uploaded;
  }
  Tensor copy = allocate_tensor(layout);
  copy_elements(copy.view(), tensor);
  return device == nullptr ? copy : placed_copy(copy.view(), layout, device, stream);
}

void refuse_overlap(const Runner& runner, std::span<const DLTensor> arguments) {
  for (int changed = 0; changed < std::ssize(arguments); ++changed) {
    for (int other = 0; runner.changes(changed) && other < std::ssize(arguments); ++other) {
      demand(!has_negative_stride(arguments[changed]) && !has_negative_stride(arguments[other]),
             "input {:?} is changed by the call, so no input may have a negative stride",
             runner.closed().arguments[changed]);
      demand(other == changed || !may_overlap(arguments[changed], arguments[other]),
             "input {:?} is changed by the call, so it may not overlap input {:?}",
             runner.closed().arguments[changed], runner.closed().arguments[other]);
    }
  }
}

}  // namespace

Runner::Runner(ClosedGraph closed, Options options, DLDevice memory, int threads,
               const cache::CodeStore* store)
    : closed_(std::move(closed)), inputs_(closed_.graph.inputs.size()) {
  options.verify = true;  // To the core, that means only that a call waits for its GPU.
  executable_ = compile(closed_.graph, options, memory, store).executable;
  int input = static_cast<int>(closed_.arguments.size());
  for (std::optional<Tensor>& weight : closed_.weights) {
    if (weight && (changes(input) || !is_in(weight->view(), memory)))
      weight = placed_copy(weight->view(), layout_of(weight->view()), device().get(), nullptr);
    if (weight) inputs_[input] = weight->view();
    has_state_ |= changes(input++);
  }
  if (!executable_->plan().frozen_steps.empty())
    executable_->freezer().refresh(frozen_, inputs_, {}, threads);
}

std::shared_ptr<const Device> Runner::device() const {
  return executable_->plan().has_device_memory() ? executable_->plan().device : nullptr;
}

bool Runner::fits(std::span<const DLTensor> arguments) const {
  std::vector<std::int64_t> symbols(closed_.graph.hints.size());
  if (binder_.bind(arguments, symbols)) return false;
  for (std::size_t k = 0; k < arguments.size(); ++k) {
    if (!is_in(arguments[k], memory()) || !binder_.has_expected_strides(k, arguments[k], symbols))
      return false;
  }
  return true;
}

void Caller::run(const Runner& runner, std::span<const DLTensor> arguments, int threads) {
  runner_ = &runner;
  const ClosedGraph& closed = runner.closed();
  symbols_.assign(closed.graph.hints.size(), 0);
  known_symbols_ = runner.binder_.given_symbols();
  if (const auto problem = runner.binder_.bind(arguments, symbols_))
    fail(ErrorKind::InvalidArgument, "{}", *problem);
  refuse_overlap(runner, arguments);
  if (runner.reads_sizes() && runner.device()) call_stream_ = stream();

  std::vector<DLTensor> inputs = runner.inputs_;
  std::ranges::copy(arguments, inputs.begin());
  for (std::size_t k = 0, seeds = 0; k < closed.weights.size(); ++k) {
    if (closed.weights[k]) continue;
    inputs[arguments.size() + k] =
        copies_.emplace_back(Tensor::of(std::vector{seed(seeds++)}, {})).view();
  }
  std::unique_lock turn(runner.state_mutex_, std::defer_lock);
  if (runner.has_state_) {
    // The call that has the turn may need what begin_steps() lets go of.
    begin_steps();
    turn.lock();
    end_steps();
  }
  runner.executable_->run(inputs, symbols_, *this, threads);
}

std::int64_t Caller::seed(std::size_t k) {
  while (seeds_.size() <= k) seeds_.push_back(draw_seed());
  return seeds_[k];
}

void Caller::call(const Call& call) {
  const void* list = data_of(call.arguments[0]);
  if (const auto device = runner_->device()) {
    device->copy(call.defined.data(), list, call.defined.size_bytes(), call_stream_);
    device->wait(call_stream_);
  } else {
    std::memcpy(call.defined.data(), list, call.defined.size_bytes());
  }
  const std::size_t first = known_symbols_;
  for (const std::int64_t value : call.defined) symbols_[known_symbols_++] = value;
  if (const Guard* guard = runner_->binder_.failed_guard(symbols_, first, known_symbols_))
    throw GuardFailure(ErrorKind::InvalidArgument, "the model needs " + guard->text);
}

DLTensor Caller::copy_input(int index, const DLTensor& input, const Layout& layout) {
  const Device* device = runner_->device().get();
  if (input.device.device_type != kDLCPU || (runner_->changes(index) && device != nullptr)) {
    fail(ErrorKind::InvalidArgument,
         "input {:?} must be row-major, and on the device that the model runs on",
         runner_->closed().arguments.at(index));
  }
  return copies_
      .emplace_back(placed_copy(input, layout, device, device != nullptr ? stream() : nullptr))
      .view();
}

void Caller::copy_back(int /*index*/, const DLTensor& input, const DLTensor& copy) {
  copy_elements(input, copy);
}

}  // namespace braze::api
