#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "support/memory_runs.h"

namespace braze::runtime {

class Host;

/// What a step sees of one call.
struct Frame {
  void* const* buffers = nullptr;  ///< By BufferId.
  const std::int64_t* symbols = nullptr;
  /// 0 until an Assert fails; then 1 + its position in Executable's faults.
  std::int32_t* status = nullptr;
  void* stream = nullptr;  ///< Of the plan's device.
  /// The status for that device's kernels. If it is null, a failed Assert stops the device.
  std::int32_t* device_status = nullptr;
  /// The weights that this thread needs next, for a step that streams weights to fetch as it ends.
  MemoryRuns upcoming = {};
  Host* host = nullptr;  ///< Only a self-threaded step may use it.
};

/// A step whose sizes are known. It is kept and shared by every call with those sizes, concurrent
/// ones too, so running it changes nothing in it.
struct BoundStep {
  struct Work {
    /// Independent parts. With 0 the step is skipped.
    std::int64_t units = 1;
    /// Rough cost of all units together in processor cycles: small work gets no threads.
    std::int64_t cycles = 0;
    /// Scratch memory that each thread needs, aligned to 64 bytes.
    std::size_t scratch_bytes = 0;
    /// The step starts threads of its own, or a GPU's, so it runs outside any parallel region.
    bool self_threaded = false;
    /// Neighbouring units read memory together, so each thread should get a single range.
    bool needs_long_ranges = false;
  };

  Work work;
  /// Does units [begin, end). It may throw only if it is self-threaded.
  std::function<void(const Frame& frame, std::int64_t begin, std::int64_t end, std::byte* scratch)>
      run = {};
  /// What a run of these units would wait for at its start. A step that has this also fetches
  /// Frame::upcoming.
  std::function<MemoryRuns(const Frame& frame, std::int64_t begin, std::int64_t end)>
      first_weights = {};
};

/// An estimate for BoundStep::Work, which saturates.
inline std::int64_t as_cycles(double estimate) {
  return static_cast<std::int64_t>(estimate < 1e18 ? estimate : 1e18);
}

/// One piece of native work in an executable: a generated kernel or a library call. Calling it
/// works out, once, everything that depends only on the symbols and the thread count.
using Step = std::function<BoundStep(std::span<const std::int64_t> symbols, int threads)>;

/// Several steps as one, with no barrier between them: a thread does the same fraction of each, in
/// order. None may be self-threaded.
Step side_by_side(std::vector<Step> steps);

}  // namespace braze::runtime
