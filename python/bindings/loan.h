#pragma once

#include <memory>

#include "python/bindings/bindings.h"
#include "runtime/frozen.h"

namespace braze::python {

/// Lends the core's memory to Python for one host call. Needs the GIL.
class Loan {
 public:
  /// A DLPack capsule of a tensor that is valid until the loan ends.
  [[nodiscard]] nb::object lend(const DLTensor& tensor);

  /// Whether Python still has one of the tensors, as an exception's traceback may.
  [[nodiscard]] bool is_outstanding() const { return owners_.use_count() > 1; }
  /// Keeps these alive until the last of the tensors dies.
  void extend(nb::object tensors, std::shared_ptr<const FrozenValues> frozen);

 private:
  struct Owners;
  struct View;
  std::shared_ptr<Owners> owners_;
};

}  // namespace braze::python
