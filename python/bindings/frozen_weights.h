#pragma once

#include <memory>
#include <span>
#include <vector>

#include "python/bindings/framework.h"
#include "runtime/frozen.h"

namespace braze {

/// The frozen values of one graph, for each module that shares it. They follow changes to the
/// weights, and are freed with them. It needs the GIL.
class FrozenWeights {
 public:
  /// `weights` has the tensor of each of the freezer's sources, and `inputs` are the whole call's.
  std::shared_ptr<const FrozenValues> values_for(std::span<const nb::handle> weights,
                                                 std::span<const DLTensor> inputs,
                                                 const Freezer& freezer,
                                                 const Framework& framework);

 private:
  struct Module;
  std::shared_ptr<Module> find_or_add(std::span<const nb::handle> weights);

  std::vector<std::shared_ptr<Module>> modules_;
};

}  // namespace braze
