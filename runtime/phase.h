#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "runtime/handover.h"
#include "runtime/plan.h"
#include "runtime/team.h"
#include "runtime/tensor.h"

namespace braze::runtime {

/// The steps from one host call that defines symbols, exclusive, to the next, inclusive. Most plans
/// are a single phase.
struct Phase {
  int first_step = 0;
  int end_step = 0;
  std::vector<int> known_symbols;
  std::vector<BufferId> inputs;   ///< Only the first phase has any.
  std::vector<BufferId> outputs;  ///< Those whose layout is first known here.
  std::vector<BufferId> temporaries;
  int arena_last_step = -1;  ///< It may lie in a later phase.
};

std::vector<Phase> split_into_phases(const Plan& plan);

/// A phase with everything worked out that depends only on the symbols and the thread count.
struct BoundPhase {
  /// A host call, or tasks that run together.
  struct Segment {
    int last_step = 0;
    const HostStep* host_step = nullptr;
    std::vector<Task> tasks = {};
    int team = 1;
  };

  std::vector<Layout> inputs;  ///< These three follow the lists of the Phase.
  std::vector<Layout> outputs;
  std::vector<std::int64_t> offsets;
  std::int64_t arena_bytes = 0;
  std::int64_t scratch_bytes = 0;  ///< For the steps' own use, all threads together.
  std::vector<Segment> segments;
  std::vector<Handover> handovers;
};

/// `gap` is the number of bytes to leave unused after each temporary.
BoundPhase bind_phase(const Plan& plan, const Phase& phase, std::span<const std::int64_t> symbols,
                      int threads, std::int64_t gap);

/// The most recently used bindings of one phase. Any thread may use it.
class BindingCache {
 public:
  static constexpr std::size_t kCapacity = 64;

  [[nodiscard]] std::shared_ptr<const BoundPhase> find(const Phase& phase,
                                                       std::span<const std::int64_t> symbols,
                                                       int threads);
  void insert(std::span<const std::int64_t> symbols, int threads,
              std::shared_ptr<const BoundPhase> bound);

 private:
  struct Entry {
    std::vector<std::int64_t> symbols;
    int threads = 0;
    std::shared_ptr<const BoundPhase> bound;
  };

  std::vector<Entry> entries_;  ///< The newest first.
};

}  // namespace braze::runtime
