#pragma once

#include <cstdint>

#include "graph/ir/graph.h"

namespace braze::graph {

/// The position of a buffer in its program.
using BufferId = int;

/// Memory that the steps of a program read and write.
struct Buffer {
  enum class Kind : std::uint8_t {
    Input,       ///< The caller's tensor number `index`.
    Output,      ///< Result number `index`, allocated by the host.
    HostResult,  ///< Tensor number `index` of those that a host call returns.
    Temporary,   ///< A part of the arena.
    Local,       ///< Scratch of one kernel's row, which the executable never sees.
    Frozen,      ///< Computed from frozen inputs alone, and kept between calls.
  };

  Kind kind = Kind::Temporary;
  int index = 0;
  TensorType type;
  Strides strides;
  bool is_frozen_input = false;

  [[nodiscard]] bool is_frozen() const { return is_frozen_input || kind == Kind::Frozen; }
};

/// A strided view of a buffer, in elements of the buffer's dtype.
struct TensorRef {
  BufferId buffer = 0;
  Expr offset;
  TensorType type;
  Strides strides;
  bool operator==(const TensorRef&) const = default;
};

/// The number of elements from the first to one past the last; 0 if the shape has a constant 0.
/// With a symbolic extent of 0 it may come out negative.
Expr span_of(const Shape& shape, const Strides& strides);

/// The steps, inclusive, during which a Temporary or HostResult buffer holds a value.
struct Lifetime {
  int first = -1;  ///< -1 if no step uses the buffer.
  int last = -1;

  void extend_to(int step) {
    if (first < 0) first = step;
    last = step;
  }
};

}  // namespace braze::graph
