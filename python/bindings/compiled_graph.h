#pragma once

#include <cstdint>
#include <vector>

#include "api/compiler/compile.h"
#include "python/bindings/framework.h"
#include "python/bindings/frozen_weights.h"
#include "python/bindings/signature.h"

namespace braze::python {

/// The Python half of a compiled graph, read from a braze._translate.slots.Script. Each function
/// takes the list of slots, and is None where there is nothing to do.
struct Script {
  explicit Script(nb::handle script);

  nb::object source;
  std::size_t argument_count = 0;
  nb::object initial_slots;  ///< A list: constants in their slots, None elsewhere.
  nb::object prologue;
  nb::object host_calls;  ///< A tuple, by id.
  nb::object epilogue;
  std::vector<Slot> results;
  std::vector<Slot> expendable;  ///< Ascending. The core may empty these once it has read them.
  /// No guard rules out negated views and zero tensors among the inputs.
  bool inputs_may_be_lazy = true;
};

/// The boxed function that AOTAutograd calls.
struct CompiledGraph {
  Compiled compiled;
  Signature signature;
  Script script;
  Framework framework;

  bool profile = false;
  FrozenWeights frozen_weights = {};
  /// Totals over the profiled calls. The GIL guards them.
  std::vector<double> step_seconds = {};
  std::int64_t profiled_calls = 0;

  /// Empties `arguments`, as the boxed convention asks, and returns the list of results.
  nb::object call(const nb::list& arguments);
  /// Those that a call with these arguments would use, brought up to date. Null if it keeps none.
  std::shared_ptr<const FrozenValues> frozen_values(const nb::list& arguments);
};

}  // namespace braze::python
