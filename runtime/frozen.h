#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "runtime/plan.h"
#include "runtime/shared_values.h"
#include "runtime/tensor.h"

namespace braze::runtime {

/// The contents of a plan's Frozen buffers for one set of frozen inputs.
class FrozenValues {
  friend class Freezer;
  std::shared_ptr<std::byte> small_;  ///< All but the large ones, which are changed in place.
  /// Each is written once, as other plans may share it.
  std::vector<std::shared_ptr<std::byte>> large_;
};

/// Runs a plan's frozen steps.
class Freezer {
 public:
  /// The plan outlives it.
  explicit Freezer(const Plan& plan);

  /// The inputs that the values follow from, ascending.
  [[nodiscard]] const std::vector<int>& sources() const { return sources_; }

  /// Whether calls read only values that are made from source `k`, and those take less memory.
  [[nodiscard]] bool replaces(std::size_t k) const { return is_replaced_[k]; }

  /// Whether all the sources among `inputs` conform, and have memory.
  [[nodiscard]] bool accepts(std::span<const DLTensor> inputs) const;

  /// Computes what follows from the `changed` inputs, or everything if `values` is new. No call may
  /// be using `values`. If this throws, they need the same refresh again. On a device, it waits for
  /// `stream`, so that calls on any stream can use the values.
  void refresh(FrozenValues& values, std::span<const DLTensor> inputs, std::span<const int> changed,
               int threads, void* stream = nullptr) const;

  /// All the values, for use within one call. Their memory comes from the pool, and is not shared.
  [[nodiscard]] FrozenValues compute_briefly(std::span<const DLTensor> inputs, int threads,
                                             void* stream) const;

  /// Fills in the addresses of the Frozen buffers that other steps read.
  void place(const FrozenValues& values, std::span<void*> buffers) const;

 private:
  struct Place {
    BufferId buffer = 0;
    std::int64_t offset = 0;
    std::int64_t bytes = 0;
  };

  /// By step: whether it has to run. That includes those whose results were not kept.
  [[nodiscard]] std::vector<bool> stale_steps(std::span<const int> changed) const;
  void run(const std::vector<bool>& steps, std::span<void*> buffers, int threads,
           void* stream) const;
  /// Runs them on `inputs`, into the memory of `values`.
  void fill(const FrozenValues& values, const std::vector<bool>& steps,
            std::span<const DLTensor> inputs, int threads, void* stream) const;
  /// Gives new memory to the large values that these steps write, and returns them.
  std::vector<FinishedValue> renew(FrozenValues& values, const std::vector<bool>& steps) const;
  /// Where the plan's tensors are. What is `kept` comes from no pool.
  [[nodiscard]] std::shared_ptr<std::byte> allocate(std::int64_t bytes, bool kept) const;

  const Plan& plan_;
  std::vector<int> sources_;
  std::vector<BufferId> source_buffers_;
  std::vector<Place> small_, large_;
  std::vector<Place> passing_;  ///< Those that only frozen steps read.
  std::int64_t small_bytes_ = 0;
  std::vector<bool> is_replaced_;
  std::int64_t passing_bytes_ = 0;
};

}  // namespace braze::runtime
