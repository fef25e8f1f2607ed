#pragma once

#include "graph/passes/rewriting.h"

namespace braze::graph {

/// The pointwise ops between a matmul of queries and keys and their softmax, as a subgraph.
struct ScoreMod {
  NodeId scores = pattern::kUnbound;  ///< What the ops start from.
  Subgraph subgraph = {};
  std::vector<Value> operands = {};  ///< Its inputs after the scores.
  bool reads_large_operand = false;  ///< One is about as large as a head's scores.
  /// False where the last op replaces a score by -inf, if it does. It has the subgraph's shape.
  std::optional<Value> visible = {};
};

/// Nothing unless `logits` follows by pointwise ops from a node that matches `scores`, and nothing
/// else uses that node or those ops. `shape` is that of `logits`, with four axes.
std::optional<ScoreMod> find_score_mod(const Site& site, NodeId logits, const Shape& shape,
                                       const pattern::Pattern& scores);

/// The input of a block_mask() that keeps each block with a `visible` score. It also keeps those
/// whose `values` are not finite, as they spread even with a weight of 0.
Value visible_blocks(Value visible, Value values);

/// Negates the source of a view, which is smaller than the view if that broadcasts.
Value negated(Value mask);

}  // namespace braze::graph
