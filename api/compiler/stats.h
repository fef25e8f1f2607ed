#pragma once

#include <atomic>
#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

namespace braze::api {

/// Counts since the process began.
struct Stats {
  std::atomic<std::int64_t> graphs_compiled = 0;
  std::atomic<std::int64_t> kernels_compiled = 0;
  std::atomic<std::int64_t> cache_hits = 0;
  std::atomic<std::int64_t> cache_misses = 0;
  std::atomic<std::int64_t> fallbacks = 0;
  std::atomic<std::int64_t> graph_cache_hits = 0;
  std::atomic<std::int64_t> graph_cache_misses = 0;
  std::atomic<std::int64_t> call_cache_hits = 0;

  /// Each counter's name and present value.
  [[nodiscard]] std::vector<std::pair<std::string_view, std::int64_t>> snapshot() const {
    return {{"graphs_compiled", graphs_compiled},
            {"kernels_compiled", kernels_compiled},
            {"cache_hits", cache_hits},
            {"cache_misses", cache_misses},
            {"fallbacks", fallbacks},
            {"graph_cache_hits", graph_cache_hits},
            {"graph_cache_misses", graph_cache_misses},
            {"call_cache_hits", call_cache_hits}};
  }
};

inline Stats& stats() {
  static Stats counters;
  return counters;
}

}  // namespace braze::api
