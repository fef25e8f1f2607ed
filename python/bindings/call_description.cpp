// What braze._gpu.replay has to know of a call's arguments, on every call.

#include <bit>
#include <cstdint>
#include <utility>
#include <vector>

#include "python/bindings/compiled_graph.h"

namespace braze::python {
namespace {

/// Keeps frozen values where they are, for as long as a capture reads them.
struct HeldValues {
  std::shared_ptr<const FrozenValues> values;
};

/// By argument.
std::vector<bool> frozen_sources(const CompiledGraph& graph) {
  std::vector<bool> found(graph.script.argument_count);
  for (const int input : graph.compiled.executable->freezer().sources()) {
    if (const Slot slot = graph.signature.inputs[input]; slot < std::ssize(found))
      found[slot] = true;
  }
  return found;
}

/// A key with the numbers, the layouts and the weights' addresses; the address of each other
/// tensor, or 0; and the frozen values. None if this call has to run as usual.
nb::object describe_call(CompiledGraph& graph, const nb::list& arguments) {
  const Plan& plan = graph.compiled.executable->plan();
  if (arguments.size() != graph.script.argument_count) return nb::none();
  const Framework& framework = graph.framework;
  std::vector<std::int64_t> key;
  nb::list addresses;
  const std::vector<bool> is_frozen = frozen_sources(graph);
  for (const nb::handle argument : arguments) {
    std::int64_t address = 0;
    if (is_frozen[addresses.size()]) {
      // Borrowing it would look like a write. Its layout is checked with the frozen values.
      key.push_back(reinterpret_cast<std::intptr_t>(framework.address(argument)));
    } else if (framework.is_plain(argument)) {
      if (graph.script.inputs_may_be_lazy && framework.is_lazy(argument)) return nb::none();
      const BorrowedTensor borrowed = framework.borrow_to_read(argument);
      const DLTensor& tensor = borrowed.tensor;
      if (tensor.device.device_type != framework.memory().device_type) return nb::none();
      key.insert(key.end(), tensor.shape, tensor.shape + tensor.ndim);
      key.insert(key.end(), tensor.strides, tensor.strides + tensor.ndim);
      address = reinterpret_cast<std::intptr_t>(data_of(tensor));
      if (framework.is_parameter(argument)) key.push_back(std::exchange(address, 0));
    } else if (PyFloat_Check(argument.ptr())) {
      key.push_back(std::bit_cast<std::int64_t>(nb::cast<double>(argument)));
    } else if (std::int64_t number = 0; argument.is_none() || (PyLong_Check(argument.ptr()) &&
                                                               nb::try_cast(argument, number))) {
      key.push_back(number);
    } else {
      return nb::none();
    }
    addresses.append(address);
  }
  nb::object frozen = nb::none();
  if (!plan.frozen_steps.empty()) {
    HeldValues held{graph.frozen_values(arguments)};
    if (!held.values) return nb::none();
    frozen = nb::cast(std::move(held));
  }
  return nb::make_tuple(nb::bytes(key.data(), key.size() * sizeof(std::int64_t)), addresses,
                        frozen);
}

}  // namespace

void bind_call_description(nb::module_& module) {
  nb::class_<HeldValues>(module, "FrozenValues")
      .def(
          "__eq__", [](const HeldValues& a, const HeldValues& b) { return a.values == b.values; },
          nb::is_operator());
  module.def("describe_call", &describe_call);
}

}  // namespace braze::python
