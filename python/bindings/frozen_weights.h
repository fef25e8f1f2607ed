#pragma once

#include <memory>
#include <span>
#include <vector>

#include "python/bindings/watched_weight.h"
#include "runtime/frozen.h"

namespace braze::python {

/// The frozen values of one graph for one module. They follow changes to its weights.
struct FrozenModule {
  std::vector<PyObject*> identities;  ///< Empty once any of them has died.
  std::vector<nb::object> finalizers;
  std::vector<WatchedWeight> weights;  ///< One for each of the freezer's sources.
  std::shared_ptr<FrozenValues> values;

  /// `inputs` are the whole call's, and each weight has been read for it.
  std::shared_ptr<const FrozenValues> current_values(std::span<const DLTensor> inputs,
                                                     const Freezer& freezer,
                                                     const Framework& framework);
};

/// The modules that share a graph. Their values are freed with their weights. It needs the GIL.
class FrozenWeights {
 public:
  std::shared_ptr<FrozenModule> module_of(std::span<const nb::handle> weights);

 private:
  std::vector<std::shared_ptr<FrozenModule>> modules_;
};

}  // namespace braze::python
