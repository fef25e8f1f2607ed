#include "runtime/side_by_side.h"

#include <algorithm>

namespace braze::runtime {
namespace {

class BoundSideBySide final : public BoundStep {
 public:
  void add(std::unique_ptr<const BoundStep> step) {
    const Work own = step->work();
    if (own.units <= 0) return;
    work_.units = std::max(work_.units, own.units);
    work_.cycles = std::min(work_.cycles + own.cycles, std::int64_t{1} << 60);
    work_.scratch_bytes = std::max(work_.scratch_bytes, own.scratch_bytes);
    work_.needs_long_ranges |= own.needs_long_ranges;
    work_.streams_weights |= own.streams_weights;
    parts_.push_back({std::move(step), own.units});
  }

  [[nodiscard]] Work work() const override { return work_; }

  void run(const Frame& frame, std::int64_t begin, std::int64_t end,
           std::byte* scratch) const override {
    Frame own = frame;
    for (auto part = parts_.begin(); part != parts_.end(); ++part) {
      const std::int64_t first = scaled(*part, begin);
      const std::int64_t last = scaled(*part, end);
      if (first == last) continue;
      if (work_.streams_weights) own.upcoming = weights_from(part + 1, frame, begin, end);
      part->step->run(own, first, last, scratch);
    }
  }

  [[nodiscard]] MemoryRuns first_weights(const Frame& frame, std::int64_t begin,
                                         std::int64_t end) const override {
    return weights_from(parts_.begin(), frame, begin, end);
  }

 private:
  struct Part {
    std::unique_ptr<const BoundStep> step;
    std::int64_t units = 0;
  };

  [[nodiscard]] std::int64_t scaled(const Part& part, std::int64_t unit) const {
    return static_cast<std::int64_t>(static_cast<__int128_t>(unit) * part.units / work_.units);
  }

  [[nodiscard]] MemoryRuns weights_from(std::vector<Part>::const_iterator part, const Frame& frame,
                                        std::int64_t begin, std::int64_t end) const {
    for (; part != parts_.end(); ++part) {
      if (scaled(*part, begin) < scaled(*part, end))
        return part->step->first_weights(frame, scaled(*part, begin), scaled(*part, end));
    }
    return frame.upcoming;
  }

  std::vector<Part> parts_;
  Work work_{.units = 0};
};

}  // namespace

Step side_by_side(std::vector<Step> steps) {
  if (steps.size() == 1) return steps[0];
  return [steps = std::move(steps)](std::span<const std::int64_t> symbols, int threads) {
    auto bound = std::make_unique<BoundSideBySide>();
    for (const auto& step : steps) bound->add(step(symbols, threads));
    return bound;
  };
}

}  // namespace braze::runtime
