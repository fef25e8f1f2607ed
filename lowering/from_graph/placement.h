#pragma once

#include <optional>
#include <vector>

#include "lowering/ir/layout.h"

namespace braze::lowering {

/// What becomes of one node.
struct Placement {
  /// It is computed once into a buffer. Otherwise each use computes the elements that it needs.
  bool stored = false;
  /// It follows from frozen inputs alone.
  bool frozen = false;
  /// The layout that a user of it asks for.
  std::optional<AxisOrder> order;
  /// The Scatter that updates this node's buffer in place, or -1.
  NodeId in_place_scatter = -1;
  /// Where it is only read by gathers, and many times: the long axes that those leave whole. With
  /// one of them innermost, the gathers load vectors.
  std::vector<int> ungathered_axes;
};

/// By NodeId. With `inline_pointwise` off, every node that computes something is stored.
std::vector<Placement> place_nodes(const Graph& graph, const Estimates& estimates,
                                   bool inline_pointwise);

}  // namespace braze::lowering
