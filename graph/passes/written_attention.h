#pragma once

#include <array>

#include "graph/passes/rewriting.h"

// The patterns of attention that a model has written out.

namespace braze::graph {

/// A generated score_mod has queries in its lanes. Fewer are better off as they are written.
inline constexpr int kFewestQueries = 16;

/// `x`, behind any views that only regroup the batch axes. Tracing writes a few around a matmul.
pattern::Pattern regrouped(const pattern::Pattern& x, int views = 4);

/// A maximum of each row of `x`, perhaps broadcast along it.
pattern::Pattern peak_of(const pattern::Pattern& x);

struct WrittenAttention {
  static constexpr NodeId kUnbound = pattern::kUnbound;

  NodeId softmax = kUnbound, logits = kUnbound, scores = kUnbound, mask = kUnbound;
  NodeId fill_if_false = kUnbound, fill_if_true = kUnbound;
  NodeId empty_rows = kUnbound;  ///< A safe softmax gives zeros there.
  /// A longer chain of constant factors is left alone.
  std::array<NodeId, 4> factors = {kUnbound, kUnbound, kUnbound, kUnbound};

  /// `id` is the left operand of the second matmul. It may be the softmax of any logits.
  bool match(pattern::Matcher& matcher, NodeId id);
  /// Whether the kernels have all that lies between the logits and a matmul built in.
  bool has_standard_logits(pattern::Matcher& matcher);
  [[nodiscard]] double scale(const Graph& graph) const;
};

/// A sink is one more logit in each row, whose weight is dropped after the softmax. This makes it
/// the score of one more key, whose value is 0, so that the attention is like any other.
Graph sinks_as_keys(Graph graph);

}  // namespace braze::graph
