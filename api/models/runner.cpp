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

}  // namespace

Runner::Runner(ClosedGraph closed, Options options, DLDevice memory, int threads,
               const cache::CodeStore* store)
    : closed_(std::move(closed)), inputs_(closed_.graph.inputs.size()) {
  options.verify = true;  // To the core, that means only that a call waits for its GPU.
  executable_ = compile(closed_.graph, options, memory, store).executable;
  int input = static_cast<int>(closed_.arguments.size());
  for (std::optional<Tensor>& weight : closed_.weights) {
    if (weight && (changes(input) || !is_in(weight->view(), memory)))
      weight = placed_copy(weight->view(), layout_of(weight->view()), nullptr);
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

Tensor Runner::placed_copy(const DLTensor& tensor, const Layout& layout, void* stream) const {
  if (device() != nullptr && conforms(tensor, layout)) {
    Tensor uploaded = allocate_tensor(layout, device());
    device()->copy(uploaded.data(), data_of(tensor), layout.byte_span(), stream);
    device()->wait(stream);
    return uploaded;
  }
  Tensor copy = allocate_tensor(layout);
  copy_elements(copy.view(), tensor);
  return device() == nullptr ? copy : placed_copy(copy.view(), layout, stream);
}

void Runner::refuse_overlap(std::span<const DLTensor> arguments) const {
  for (int changed = 0; changed < std::ssize(arguments); ++changed) {
    for (int other = 0; changes(changed) && other < std::ssize(arguments); ++other) {
      demand(!has_negative_stride(arguments[changed]) && !has_negative_stride(arguments[other]),
             "input {:?} is changed by the call, so no input may have a negative stride",
             closed_.arguments[changed]);
      demand(other == changed || !may_overlap(arguments[changed], arguments[other]),
             "input {:?} is changed by the call, so it may not overlap input {:?}",
             closed_.arguments[changed], closed_.arguments[other]);
    }
  }
}

void Runner::run(std::span<const DLTensor> arguments, Caller& caller) const {
  std::vector<std::int64_t> symbols(closed_.graph.hints.size());
  if (const auto problem = binder_.bind(arguments, symbols))
    fail(ErrorKind::InvalidArgument, "{}", *problem);
  refuse_overlap(arguments);

  std::vector<DLTensor> inputs = inputs_;
  std::vector<std::pair<int, Tensor>> copies;
  const auto copy_in = [&](int input, const DLTensor& tensor) {
    void* stream = device() != nullptr ? caller.stream() : nullptr;
    copies.emplace_back(input,
                        placed_copy(tensor, executable_->input_layout(input, symbols), stream));
    inputs[input] = copies.back().second.view();
  };
  for (int k = 0; k < std::ssize(arguments); ++k) {
    const DLTensor& tensor = inputs[k] = arguments[k];
    if (is_in(tensor, memory()) && binder_.has_expected_strides(k, tensor, symbols)) continue;
    demand(tensor.device.device_type == kDLCPU && !(changes(k) && device() != nullptr),
           "input {:?} must be row-major, and on the device that the model runs on",
           closed_.arguments[k]);
    copy_in(k, tensor);
  }
  for (std::size_t k = 0; k < closed_.weights.size(); ++k) {
    if (closed_.weights[k]) continue;
    const std::int64_t seed = caller.draw_seed();
    copy_in(static_cast<int>(arguments.size() + k), view_of({DType::I64, {}, {}}, &seed));
  }

  std::unique_lock turn(state_mutex_, std::defer_lock);
  if (has_state_) {
    // The call that has the turn may need what begin_steps() lets go of.
    caller.begin_steps();
    turn.lock();
    caller.end_steps();
  }
  executable_->run(inputs, symbols, caller, caller.threads(), {}, &frozen_);
  for (const auto& [input, copy] : copies) {
    if (changes(input)) copy_elements(arguments[input], copy.view());
  }
}

}  // namespace braze::api
