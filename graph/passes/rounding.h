#pragma once

#include "graph/ir/packed_weights.h"

// The arithmetic of `quantize`, as ordinary nodes. Each function works along the last axis of
// float32 values.

namespace braze::graph {

/// To int8, with a scale for each row. With `by_pairs`, the sum of each two neighbours fits in 8
/// bits too. Processors without VNNI can then multiply the bytes themselves, and nothing saturates.
Value rounded_symmetrically(Value rows, bool by_pairs);

/// To uint8, with a scale and a zero point for each row.
Value rounded_asymmetrically(Value rows);

/// With a scale for each kSmallestGroup elements. `matrices` has three axes and whole groups.
PackedWeights rounded_in_groups(Value matrices, int bits);

/// The mean of each column that is nearly constant, and 0 for the others.
Value constant_columns(Value matrix);

/// For each column, how far its largest element stays below that of a usual column. A feature far
/// larger than the rest has small weights. Moving this factor from one operand to the other lets
/// both use all their bits.
Value column_sizes(Value rows);

}  // namespace braze::graph
