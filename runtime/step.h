#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>

#include "support/memory_runs.h"

namespace braze::runtime {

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
};

/// A step whose sizes are known. It is kept and shared by every call with those sizes, concurrent
/// ones too, so running it changes nothing in it.
class BoundStep {
 public:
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
    /// The step has first_weights(), and fetches Frame::upcoming.
    bool streams_weights = false;
  };

  virtual ~BoundStep() = default;
  [[nodiscard]] virtual Work work() const = 0;
  /// Does units [begin, end). It may throw only if it is self-threaded.
  virtual void run(const Frame& frame, std::int64_t begin, std::int64_t end,
                   std::byte* scratch) const = 0;
  /// What a run of these units would wait for at its start.
  [[nodiscard]] virtual MemoryRuns first_weights(const Frame& /*frame*/, std::int64_t /*begin*/,
                                                 std::int64_t /*end*/) const {
    return {};
  }
};

/// One piece of native work in an executable: a generated kernel or a library call.
class Step {
 public:
  virtual ~Step() = default;
  /// Everything that depends only on sizes and the thread count happens here, once.
  [[nodiscard]] virtual std::unique_ptr<const BoundStep> bind(std::span<const std::int64_t> symbols,
                                                              int threads) const = 0;
};

/// The step whose bind() is `bind(symbols, threads)`.
template <class Bind>
std::shared_ptr<const Step> make_step(Bind bind) {
  class Made final : public Step {
   public:
    explicit Made(Bind bind) : bind_(std::move(bind)) {}
    [[nodiscard]] std::unique_ptr<const BoundStep> bind(std::span<const std::int64_t> symbols,
                                                        int threads) const override {
      return bind_(symbols, threads);
    }

   private:
    Bind bind_;
  };
  return std::make_shared<const Made>(std::move(bind));
}

}  // namespace braze::runtime
