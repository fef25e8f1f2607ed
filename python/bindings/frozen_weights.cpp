#include "python/bindings/frozen_weights.h"

#include <algorithm>

namespace braze::python {

std::shared_ptr<FrozenModule> FrozenWeights::module_of(std::span<const nb::handle> weights) {
  for (const std::shared_ptr<FrozenModule>& module : modules_) {
    if (std::ranges::equal(module->identities, weights, {}, {}, &nb::handle::ptr)) return module;
  }
  auto module = std::make_shared<FrozenModule>();
  const nb::object forget = nb::cpp_function([known = std::weak_ptr(module)](nb::handle) {
    if (const auto dying = known.lock()) {
      dying->identities.clear();
      dying->values.reset();
    }
  });
  for (const nb::handle weight : weights) {
    module->identities.push_back(weight.ptr());
    module->finalizers.push_back(nb::weakref(weight, forget));
  }
  module->weights.resize(weights.size());
  std::erase_if(modules_, [](const auto& other) { return other->identities.empty(); });
  modules_.push_back(module);
  return module;
}

std::shared_ptr<const FrozenValues> FrozenModule::current_values(std::span<const DLTensor> inputs,
                                                                 const Freezer& freezer,
                                                                 const Framework& framework) {
  // Whatever throws from here on leaves no values that the weights would vouch for.
  std::shared_ptr<FrozenValues> current = std::move(values);
  std::vector<int> changed;
  for (std::size_t k = 0; k < weights.size(); ++k) {
    if (weights[k].take_change()) changed.push_back(freezer.sources()[k]);
  }
  if (!current || !changed.empty()) {
    // Values that another thread's call is reading stay as they are.
    if (current.use_count() != 1) current = std::make_shared<FrozenValues>();
    // The GIL stays held, so that threads which start together do not each pack a copy.
    freezer.refresh(*current, inputs, changed, framework.thread_count(),
                    framework.memory().device_type != kDLCPU ? framework.stream() : nullptr);
  }
  for (std::size_t k = 0; k < weights.size(); ++k) {
    if (freezer.replaces(k)) weights[k].page_out();
  }
  values = current;
  return current;
}

}  // namespace braze::python
