#pragma once

#include <cstdint>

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

/// The decode kernels leave no statistics and drop nothing, so they are not for one that `trains`.
AttentionMethod choose_attention(bool trains, std::int64_t queries, std::int64_t keys,
                                 AttentionLimits limits);

/// The method and the reason for it, for people.
const char* describe(AttentionMethod method);
inline constexpr const char* kAttentionGradientReason =
    "gradients tile by tile, with the weights worked out again";

}  // namespace braze::codegen
