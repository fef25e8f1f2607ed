#pragma once

#include <cstdint>

namespace braze {

/// `count` runs of `length` bytes, `stride` apart. It only says what to prefetch, so the memory
/// need not exist.
struct MemoryRuns {
  const void* first;
  std::int64_t count, length, stride;
};

}  // namespace braze
