#pragma once

#include <map>
#include <span>
#include <vector>

#include "capture/cpp/trace.h"
#include "runtime/tensor.h"

namespace braze::capture {

/// Remembers the calls of one function that were traced, to tell which of its sizes vary.
class ShapeHistory {
 public:
  /// Adds the arguments to `trace`, with a symbol for each extent and stride that has varied.
  std::vector<Traced> declare(std::span<const DLTensor> arguments, Trace& trace);

 private:
  /// Layouts in which what has varied is -1, by the arguments' ranks.
  std::map<std::vector<int>, std::vector<Layout>> seen_;
};

}  // namespace braze::capture
