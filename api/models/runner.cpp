#include "api/models/runner.h"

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
      weight = placed_copy(weight->view(), layout_of(weight->view()), device(), nullptr);
    if (weight) inputs_[input] = weight->view();
    has_state_ |= changes(input++);
  }
  if (!executable_->plan().frozen_steps.empty())
    executable_->freezer().refresh(frozen_, inputs_, {}, threads);
}

const Device* Runner::device() const {
  return executable_->plan().has_device_memory() ? executable_->plan().device.get() : nullptr;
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
  std::vector<std::int64_t> symbols(closed.graph.hints.size());
  if (const auto problem = runner.binder_.bind(arguments, symbols))
    fail(ErrorKind::InvalidArgument, "{}", *problem);
  refuse_overlap(runner, arguments);

  std::vector<DLTensor> inputs = runner.inputs_;
  std::ranges::copy(arguments, inputs.begin());
  for (std::size_t k = 0; k < closed.weights.size(); ++k) {
    if (closed.weights[k]) continue;
    const Tensor& seed = copies_.emplace_back(Tensor::empty(DType::I64, {}));
    *static_cast<std::int64_t*>(seed.data()) = draw_seed();
    inputs[arguments.size() + k] = seed.view();
  }
  std::unique_lock turn(runner.state_mutex_, std::defer_lock);
  if (runner.has_state_) {
    // The call that has the turn may need what begin_steps() lets go of.
    begin_steps();
    turn.lock();
    end_steps();
  }
  runner.executable_->run(inputs, symbols, *this, threads);
}

DLTensor Caller::copy_input(int index, const DLTensor& input, const Layout& layout) {
  const Device* device = runner_->device();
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
