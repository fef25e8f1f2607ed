#include <algorithm>

#include "runtime/step.h"

namespace braze::runtime {
namespace {

struct Parts {
  [[nodiscard]] std::int64_t scaled(const BoundStep& part, std::int64_t unit) const {
    return static_cast<std::int64_t>(static_cast<__int128_t>(unit) * part.work.units / work.units);
  }

  [[nodiscard]] MemoryRuns weights_from(std::size_t first, const Frame& frame, std::int64_t begin,
                                        std::int64_t end) const {
    for (const BoundStep& part : std::span(steps).subspan(first)) {
      if (scaled(part, begin) == scaled(part, end)) continue;
      return part.first_weights ? part.first_weights(frame, scaled(part, begin), scaled(part, end))
                                : MemoryRuns{};
    }
    return frame.upcoming;
  }

  void operator()(const Frame& frame, std::int64_t begin, std::int64_t end,
                  std::byte* scratch) const {
    Frame own = frame;
    for (std::size_t k = 0; k < steps.size(); ++k) {
      const BoundStep& part = steps[k];
      if (scaled(part, begin) == scaled(part, end)) continue;
      if (part.first_weights) own.upcoming = weights_from(k + 1, frame, begin, end);
      part.run(own, scaled(part, begin), scaled(part, end), scratch);
    }
  }

  std::vector<BoundStep> steps;
  BoundStep::Work work{.units = 0};
};

}  // namespace

Step side_by_side(std::vector<Step> steps) {
  if (steps.size() == 1) return steps[0];
  return [steps = std::move(steps)](std::span<const std::int64_t> symbols, int threads) {
    Parts parts;
    BoundStep whole;
    for (const Step& step : steps) {
      BoundStep own = step(symbols, threads);
      if (own.work.units <= 0) continue;
      parts.work.units = std::max(parts.work.units, own.work.units);
      parts.work.cycles =
          as_cycles(static_cast<double>(parts.work.cycles) + static_cast<double>(own.work.cycles));
      parts.work.scratch_bytes = std::max(parts.work.scratch_bytes, own.work.scratch_bytes);
      parts.work.needs_long_ranges |= own.work.needs_long_ranges;
      parts.steps.push_back(std::move(own));
    }
    if (std::ranges::any_of(parts.steps,
                            [](const BoundStep& part) { return part.first_weights != nullptr; }))
      whole.first_weights = std::bind_front(&Parts::weights_from, parts, 0);
    whole.work = parts.work;
    whole.run = std::move(parts);
    return whole;
  };
}

}  // namespace braze::runtime
