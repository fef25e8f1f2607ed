#include <algorithm>

#include "lowering/ir/estimates.h"
#include "lowering/ir/step_order.h"
#include "lowering/passes/passes.h"

namespace braze::lowering {
namespace {

constexpr int kMostPassedSteps = 16;

}  // namespace

void hoist_small_kernels(Program& program) {
  const Estimates estimates(program.hints);
  const StepOrder order(program);
  const auto kernel_at = [&](int step) { return std::get_if<Kernel>(&program.steps[step].action); };
  const auto is_small = [&](int step) { return estimates.work(*kernel_at(step)) <= kSmallWork; };
  std::vector<std::vector<BufferId>> reads;
  std::vector<std::vector<int>> slots(program.steps.size());
  for (int step = 0; step < std::ssize(slots); ++step) {
    reads.push_back(footprint_of(program.steps[step]).reads);
    slots[step] = {step};
    if (kernel_at(step) == nullptr || !is_small(step) || has_check(program.steps[step])) continue;
    const int limit = std::max(order.last_before(step), step - kMostPassedSteps);
    int place = step;
    for (int other = step - 1; other > limit && kernel_at(other) != nullptr; --other) {
      const bool shares =
          std::ranges::find_first_of(reads[other], reads[step]) != reads[other].end();
      if (shares && !is_small(other)) place = other;
    }
    if (place == step) continue;
    slots[step].clear();
    slots[place].insert(slots[place].end() - 1, step);
  }
  std::vector<ProgramStep> steps;
  for (const std::vector<int>& slot : slots) {
    for (const int step : slot) steps.push_back(std::move(program.steps[step]));
  }
  program.steps = std::move(steps);
}

}  // namespace braze::lowering
