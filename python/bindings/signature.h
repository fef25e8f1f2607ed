#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "graph/expr/expr.h"
#include "python/bindings/bindings.h"

namespace braze::python {

/// A position in the Python list that holds one call's objects. Its arguments come first.
using Slot = int;

/// Which slots an executable's inputs, outputs and host calls read and write.
struct Signature {
  /// A symbol whose value is the Python int in a slot.
  struct Symbol {
    Slot slot = 0;
    int id = 0;
    std::optional<std::int64_t> least;
  };

  /// A tensor that PyTorch allocates and braze fills.
  struct Fresh {
    Slot slot = 0;
    Expr offset;  ///< Into its storage.
  };

  /// Copies its arguments to their slots, runs Python, then reads a tensor or a symbol, if any.
  struct HostCall {
    std::vector<Fresh> arguments;
    std::optional<Slot> result;
    std::optional<Symbol> defines;
    /// Its function only reads the arguments and keeps none, so it gets views instead of copies.
    bool borrows = false;
  };

  std::vector<Slot> inputs;
  std::vector<Symbol> symbols;  ///< Those that are known before the first step.
  std::vector<Fresh> outputs;
  std::vector<HostCall> host_calls;  ///< By id.
  int symbol_count = 0;
};

/// To and from tuples of numbers and text, which can be pickled.
nb::object save(const Signature& signature);
Signature load_signature(nb::handle saved);

}  // namespace braze::python
