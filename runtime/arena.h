#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "graph/ir/storage.h"

namespace braze::runtime {

inline constexpr std::int64_t kCacheLine = 64;

/// Rounds up to whole cache lines. A size that no machine has is ErrorKind::OutOfMemory, so the
/// sum of a few results cannot overflow.
std::int64_t aligned_size(std::int64_t bytes);

struct ArenaRequest {
  std::int64_t bytes = 0;
  Lifetime lifetime;
};

struct Arena {
  std::vector<std::int64_t> offsets;  ///< One for each request, aligned to a cache line.
  std::int64_t bytes = 0;
};

/// Places the requests so that those alive at one step do not overlap, in O(n log n) time.
Arena plan_arena(std::span<const ArenaRequest> requests);

}  // namespace braze::runtime
