#pragma once

#include "graph/ir/graph.h"

// An attention's mask that hides whole blocks of scores, which a kernel can skip. Its one input has
// a bool for each block.

namespace braze::graph {

inline constexpr int kMaskBlock = 32;  ///< Queries and keys.

/// Of that input, for scores [B, H, L, S].
Shape shape_in_blocks(Shape scores);
Subgraph block_mask(const Shape& scores);

/// Whether it is an Attention that runs with generated code for its `score_mod`: one that
/// only computes element by element, with no dropout, and with no mask or that of blocks.
bool has_generated_score_mod(const NodeKind& kind);

}  // namespace braze::graph
