#pragma once

#include <unistd.h>

#include <algorithm>

#include "codegen_cpu/library/gemm/problem.h"

// What the parts of the GEMM cost model share.

namespace braze::codegen_cpu {

/// The blocking and the cost of one thread's region.
struct Priced {
  Blocking blocking;
  double cycles;
  double first_reads = 0;  ///< The part that a thread does not pay again for a neighbouring region.
};

inline std::int64_t round_up(std::int64_t a, std::int64_t step) {
  return divide_up(a, step) * step;
}
inline double real(std::int64_t number) { return static_cast<double>(number); }

/// The size of the fewest equal pieces of `total` that are at most about `most`.
inline std::int64_t even_piece(std::int64_t total, std::int64_t most, std::int64_t step) {
  const std::int64_t limit = std::max(most / step, std::int64_t{1}) * step;
  return round_up(divide_up(total, divide_up(total, limit)), step);
}

/// Of the second-level cache.
inline std::int64_t cache_bytes() {
  static const std::int64_t kBytes =
      std::max<std::int64_t>(sysconf(_SC_LEVEL2_CACHE_SIZE), 1 << 18);
  return kBytes;
}

}  // namespace braze::codegen_cpu
