#include <algorithm>

#include "lowering/passes/fusion_rules.h"
#include "lowering/passes/passes.h"

namespace braze::lowering {
namespace {

/// Clang's time grows faster than a function's length.
constexpr std::size_t kMaxInstructions = 400;
constexpr std::size_t kMaxStages = 24;
/// A kernel this much smaller than another saves it nothing worth a worse loop order.
constexpr double kNegligibleShare = 1.0 / 8;

std::size_t instruction_count(const Kernel& kernel) {
  std::size_t count = 0;
  for (const Stage& stage : kernel.stages) count += stage.body.size();
  return count;
}

/// True if a stage writes memory in longer steps along a loop of its own than along a shared one.
bool walks_against_memory(const Stage& stage, const std::vector<Loop>& outer,
                          const Estimates& estimates) {
  for (const Instr& instr : stage.body) {
    if (!instr.writes()) continue;
    for (const Loop& own : stage.loops) {
      if (own.kind != Loop::Kind::Parallel) continue;
      for (const Loop& shared : outer) {
        if (estimates.step(instr.expr, own.variable) >
            estimates.step(instr.expr, shared.variable)) {
          return true;
        }
      }
    }
  }
  return false;
}

}  // namespace

std::optional<Refusal> too_large_together(const Kernel& first, const Kernel& second) {
  if (instruction_count(first) + instruction_count(second) > kMaxInstructions ||
      first.stages.size() + second.stages.size() > kMaxStages) {
    return Refusal{"the kernel would be too long to compile quickly"};
  }
  return std::nullopt;
}

std::optional<Refusal> unprofitable(const Kernel& first, const Kernel& second, const Kernel& joined,
                                    const Estimates& estimates, const Tuning& tuning) {
  if (is_long_scatter(first, estimates, tuning.gpu_threads) ||
      is_long_scatter(second, estimates, tuning.gpu_threads)) {
    return Refusal{"a long scatter needs all threads for itself"};
  }
  double rows_needed = tuning.enough_rows;
  bool all_small = true;
  for (const Kernel* part : {&first, &second}) {
    if (estimates.work(*part) <= kSmallWork) continue;
    rows_needed = std::min(rows_needed, estimates.iterations(part->outer));
    all_small = false;
  }
  if (all_small) return std::nullopt;
  const double rows = estimates.iterations(joined.outer);
  if (rows < rows_needed) return Refusal{"they share too few rows to keep threads busy"};

  const bool first_is_larger = estimates.work(first) > estimates.work(second);
  const Kernel& larger = first_is_larger ? first : second;
  const Kernel& smaller = first_is_larger ? second : first;
  const bool negligible = estimates.work(smaller) < kNegligibleShare * estimates.work(larger);
  if (negligible && rows < std::min(tuning.enough_rows, estimates.iterations(larger.outer)))
    return Refusal{"they share too few rows to keep threads busy"};
  // A scatter touches little of the tensor that it writes to.
  const auto scatters = [](const Stage& stage) {
    return stage.has_loop(Loop::Kind::Serial) && !stage.accumulates();
  };
  if ((negligible || std::ranges::any_of(smaller.stages, scatters)) &&
      rows < estimates.iterations(larger.outer)) {
    const auto stages =
        std::span(joined.stages)
            .subspan(first_is_larger ? 0 : first.stages.size(), larger.stages.size());
    for (const Stage& stage : stages) {
      if (walks_against_memory(stage, joined.outer, estimates)) {
        return Refusal{"the larger kernel would walk memory out of order"};
      }
    }
  }
  return std::nullopt;
}

}  // namespace braze::lowering
