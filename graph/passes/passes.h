#pragma once

#include <optional>

#include "graph/ir/graph.h"

// The passes on graphs that any target may use. Each gives a graph that computes the same, unless
// it says otherwise. To write one, see rewriting.h.

namespace braze::graph {

/// Removes the nodes that no output, update or effect depends on. Inputs stay.
Graph eliminate_dead_code(Graph graph);

/// Moves each Assert up to its condition, though not past another effect. It then comes before the
/// write that it guards.
Graph hoist_checks(Graph graph);

/// Moves the checks that only look at inputs, such as of indices, ahead of all other work.
Graph check_inputs_first(Graph graph);

/// Finds attention that a model has written out, softmax(q @ k * scale + mask) @ v, and makes it an
/// Attention node, whose kernels never store the scores. Nothing else may use those. Any pointwise
/// ops may come before the softmax, and blocks that they hide are skipped.
Graph fuse_attention(Graph graph);

/// Gives attention each head of its keys and values once, where a model has repeated them for the
/// query heads that share them. They are then read where they lie.
Graph share_heads(Graph graph);

/// Writes out each Attention whose subgraphs or dtype no kernel has: a matmul, those subgraphs, a
/// softmax and a second matmul. Only the CPU has kernels for float64.
Graph expand_attention(Graph graph, bool is_cpu);

/// Computes a costly op once for all the positions that its operands are broadcast to, as in
/// exp(x.expand(...)).
Graph delay_broadcasts(Graph graph);

struct Quantization {
  int bits = 0;            ///< Of a weight. With 0, nothing is rounded.
  bool in_groups = false;  ///< Otherwise each output channel has one scale.
  bool activations = false;
  bool operator==(const Quantization&) const = default;
};

/// Rounds the frozen right operand of each matmul. In groups, that gives a QuantizedMatmul, and
/// large embedding tables are packed likewise. Otherwise the rounding is ordinary nodes around a
/// float32 matmul, as in a model that came quantized, so backends treat both alike. With
/// `activations`, each row of the left operand then gets 8 bits, a scale and a zero point.
Graph quantize_layers(Graph graph, const Quantization& quantization);

/// Sets `may_spread_error` on each Conv whose result only reaches ops that keep a small error
/// small. Otherwise a count of 0 could become 1e-7, and flip a comparison here or in the caller.
Graph allow_spread_error(Graph graph);

}  // namespace braze::graph
