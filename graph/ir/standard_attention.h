#pragma once

#include <optional>

#include "graph/ir/graph.h"

namespace braze::graph {

/// Attention whose subgraphs the kernels have built in: a causal mask, and a tensor [B, H, L, S]
/// that is added to the scores. If that is bool, it adds -inf where it is false, as eager does.
struct StandardAttention {
  double scale = 1;
  bool causal = false;  ///< It hides the keys after the query's own position.
  bool plain_softmax = false;
  /// Replaces the scores where a bool tensor is false, in place of adding to them.
  std::optional<double> fill = {};
  double dropout = 0;
  bool gradient = false;

  /// How many inputs are queries, keys, values or a gradient.
  [[nodiscard]] std::size_t matrices() const { return gradient ? 4 : 3; }
  /// Where that tensor is among `count` inputs, if there is one.
  [[nodiscard]] std::optional<std::size_t> mask_among(std::size_t count) const {
    const std::size_t position = gradient ? 5 : 3;
    return position + (dropout > 0 ? 1 : 0) < count ? std::optional(position) : std::nullopt;
  }
  /// The Attention or AttentionGradient for inputs of these types.
  [[nodiscard]] NodeKind to_node(std::span<const TensorType> inputs) const;
};

/// Nothing for another kind of node, or for other subgraphs.
std::optional<StandardAttention> as_standard_attention(const NodeKind& kind);

}  // namespace braze::graph
