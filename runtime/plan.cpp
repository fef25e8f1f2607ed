#include "runtime/plan.h"

namespace braze::runtime {

std::vector<Lifetime> lifetimes_in(std::span<const PlannedStep> steps,
                                   std::span<const Buffer> buffers) {
  std::vector<Lifetime> lifetimes(buffers.size());
  for (int step = 0; step < std::ssize(steps); ++step) {
    for (const BufferId id : steps[step].reads) lifetimes[id].extend_to(step);
    for (const BufferId id : steps[step].writes) lifetimes[id].extend_to(step);
  }
  return lifetimes;
}

}  // namespace braze::runtime
