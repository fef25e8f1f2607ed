#pragma once

#include <cstdint>

#include "graph/ir/graph.h"

namespace braze::codegen {

enum class AttentionMethod : std::uint8_t {
  Tiled,   ///< An online softmax over blocks of keys.
  Short,   ///< Whole rows of scores.
  Decode,  ///< One query at a time.
};

/// Where a target's attention kernels take over from each other.
struct AttentionLimits {
  std::int64_t most_decode_queries = 0;
  std::int64_t most_short_keys = 0;
};

AttentionMethod choose_attention(const node::Attention& settings, std::size_t results,
                                 std::int64_t queries, std::int64_t keys, AttentionLimits limits);

/// The method and the reason for it, for people.
const char* describe(AttentionMethod method);
inline constexpr const char* kAttentionGradientReason =
    "gradients tile by tile, with the weights worked out again";

}  // namespace braze::codegen
