#pragma once

#include "codegen_cpu/templates/attention_panel.h"
#include "codegen_cpu/templates/attention_row.h"

namespace braze::simd::BRAZE_ISA {

/// So few queries are quicker one by one than in a vector that is mostly empty.
inline constexpr Index kMostSingleQueries = kLanes == 4 ? 1 : 2;

inline std::size_t attention_scratch_bytes(Index key_size, Index value_size) {
  const Index panels = panel_scratch_floats(key_size, value_size);
  const Index row = row_scratch_floats(value_size);
  return (panels > row ? panels : row) * sizeof(float);
}

inline void attend(const AttentionBlock& block, std::byte* scratch) {
  auto* floats = reinterpret_cast<float*>(scratch);
  const Index spare = block.queries % kLanes;
  const Index in_panels = block.queries - (spare <= kMostSingleQueries ? spare : 0);
  if (in_panels > 0) attend_in_panels(block, in_panels, floats);
  for (Index query = in_panels; query < block.queries; ++query) attend_row(block, query, floats);
}

inline constexpr AttentionKernel kAttention{kBlockQueries, kLanes, attention_scratch_bytes, attend};

}  // namespace braze::simd::BRAZE_ISA
