#pragma once

#include <optional>
#include <string>
#include <vector>

#include "braze/tensor.h"
#include "graph/ir/graph.h"

namespace braze::graph {

/// What tracing assumed of the symbols.
struct Guard {
  Expr margin;  ///< It holds where this is not negative.
  std::string text = {};
};

/// A graph with all that it needs to run without a framework. A host call can only read sizes: it
/// takes an int64 list, and defines a symbol for each entry.
struct ClosedGraph {
  Graph graph;
  /// The names of its first inputs, whose shapes and strides give the other symbols' values.
  std::vector<std::string> arguments;
  /// Its other inputs, in host memory. One that is absent is a seed, drawn for each call.
  std::vector<std::optional<Tensor>> weights;
  std::vector<Guard> guards;

  [[nodiscard]] const Node& input(std::size_t index) const { return graph[graph.inputs[index]]; }
  [[nodiscard]] const Strides& input_strides(std::size_t index) const {
    return input(index).as<node::Input>()->strides;
  }
};

}  // namespace braze::graph
