#include "runtime/handover.h"

#include <algorithm>
#include <map>
#include <utility>

namespace braze::runtime {
namespace {

constexpr double kLeastBytes = 1 << 20;
constexpr double kMostHandovers = 64;

}  // namespace

std::vector<Handover> plan_handovers(const Plan& plan, SizedBuffers inputs, SizedBuffers outputs) {
  struct Events {
    std::vector<int> dead_inputs, new_outputs;
    double bytes = 0;
  };
  std::map<int, Events> by_step;
  double total = 0;
  const auto events_at = [&](int step, const Layout& layout) -> Events& {
    Events& events = by_step[std::max(step, 0)];
    events.bytes += static_cast<double>(layout.byte_span());
    total += static_cast<double>(layout.byte_span());
    return events;
  };
  for (int k = 0; k < std::ssize(inputs.ids); ++k)
    events_at(plan.lifetimes[inputs.ids[k]].last + 1, inputs.layouts[k]).dead_inputs.push_back(k);
  for (int k = 0; k < std::ssize(outputs.ids); ++k)
    events_at(plan.lifetimes[outputs.ids[k]].first, outputs.layouts[k]).new_outputs.push_back(k);

  std::vector<Handover> handovers(1);
  std::vector<int> dead;
  double bytes = 0;
  for (const auto& [step, events] : by_step) {
    dead.insert(dead.end(), events.dead_inputs.begin(), events.dead_inputs.end());
    bytes += events.bytes;
    if (bytes >= std::max(kLeastBytes, total / kMostHandovers) && step < std::ssize(plan.steps)) {
      if (step > 0) handovers.push_back({step});
      handovers.back().inputs = std::exchange(dead, {});
      bytes = 0;
    }
    std::ranges::copy(events.new_outputs, std::back_inserter(handovers.back().outputs));
  }
  return handovers;
}

}  // namespace braze::runtime
