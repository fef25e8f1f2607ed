#include "python/bindings/frozen_weights.h"

#include <algorithm>
#include <string_view>

namespace braze {
namespace {

/// Batch norm writes its running statistics without PyTorch counting it, so buffers up to this
/// size are compared by content. On a GPU, buffers are not frozen.
constexpr std::int64_t kMostComparedBytes = 64 << 10;

std::string_view compared_bytes(const DLTensor& tensor) {
  std::int64_t span = 1;
  for (int axis = 0; axis < tensor.ndim; ++axis) {
    if (tensor.shape[axis] == 0) return {};
    span += (tensor.shape[axis] - 1) * tensor.strides[axis];
  }
  const std::int64_t bytes = span * tensor.dtype.bits / 8;
  if (tensor.data == nullptr || tensor.device.device_type != kDLCPU || bytes > kMostComparedBytes)
    return {};
  return {static_cast<const char*>(data_of(tensor)), static_cast<std::size_t>(bytes)};
}

bool is_dead(nb::handle reference) { return PyWeakref_GetObject(reference.ptr()) == Py_None; }

/// A weight as it was when last frozen.
class Snapshot {
 public:
  /// Returns whether the weight differs from the last one taken.
  bool take(nb::handle weight, const DLTensor& tensor, const Framework& framework) {
    const std::optional<std::int64_t> writes = framework.write_count(weight);
    const std::string_view contents = framework.is_parameter(weight) ? "" : compared_bytes(tensor);
    if (writes && data_ == data_of(tensor) && writes_ == writes && contents_ == contents &&
        !is_dead(storage_)) {
      return false;
    }
    storage_ = nb::weakref(weight.attr("untyped_storage")());
    data_ = data_of(tensor);
    writes_ = writes;
    contents_ = contents;
    return true;
  }

 private:
  nb::object storage_;  ///< A weak reference: once it dies, other data may take its address.
  const void* data_ = nullptr;
  std::optional<std::int64_t> writes_;
  std::string contents_;
};

}  // namespace

struct FrozenWeights::Module {
  std::vector<PyObject*> identities;  ///< Empty once any of them has died.
  std::vector<nb::object> watchers;
  std::vector<Snapshot> snapshots;
  std::shared_ptr<FrozenValues> values;
};

std::shared_ptr<FrozenWeights::Module> FrozenWeights::find_or_add(
    std::span<const nb::handle> weights) {
  for (const std::shared_ptr<Module>& module : modules_) {
    if (std::ranges::equal(module->identities, weights, {}, {}, &nb::handle::ptr)) return module;
  }
  auto module = std::make_shared<Module>();
  const nb::object forget = nb::cpp_function([known = std::weak_ptr(module)](nb::handle) {
    if (const auto dying = known.lock()) {
      dying->identities.clear();
      dying->values.reset();
    }
  });
  for (const nb::handle weight : weights) {
    module->identities.push_back(weight.ptr());
    module->watchers.push_back(nb::weakref(weight, forget));
  }
  module->snapshots.resize(weights.size());
  std::erase_if(modules_, [](const auto& other) { return other->identities.empty(); });
  modules_.push_back(module);
  return module;
}

std::shared_ptr<const FrozenValues> FrozenWeights::values_for(std::span<const nb::handle> weights,
                                                              std::span<const DLTensor> inputs,
                                                              const Freezer& freezer,
                                                              const Framework& framework) {
  const std::shared_ptr<Module> module = find_or_add(weights);
  // Whatever throws from here on leaves no values that the snapshots would vouch for.
  std::shared_ptr<FrozenValues> values = std::move(module->values);
  std::vector<int> changed;
  for (std::size_t k = 0; k < weights.size(); ++k) {
    const int input = freezer.sources()[k];
    if (module->snapshots[k].take(weights[k], inputs[input], framework)) changed.push_back(input);
  }
  if (!values || !changed.empty()) {
    // Values that another thread's call is reading stay as they are.
    if (values.use_count() != 1) values = std::make_shared<FrozenValues>();
    // The GIL stays held, so that threads which start together do not each pack a copy.
    freezer.refresh(*values, inputs, changed, framework.thread_count(),
                    framework.memory().device_type != kDLCPU ? framework.stream() : nullptr);
  }
  module->values = values;
  return values;
}

}  // namespace braze
