#include "runtime/side_by_side.h"

#include <algorithm>

namespace braze {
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
    parts_.push_back({std::move(step), own.units});
  }

  [[nodiscard]] Work work() const override { return work_; }

  void run(const Frame& frame, std::int64_t begin, std::int64_t end,
           std::byte* scratch) const override {
    for (const Part& part : parts_) {
      const auto scaled = [&](std::int64_t unit) {
        return static_cast<std::int64_t>(static_cast<__int128_t>(unit) * part.units / work_.units);
      };
      if (scaled(begin) < scaled(end)) part.step->run(frame, scaled(begin), scaled(end), scratch);
    }
  }

 private:
  struct Part {
    std::unique_ptr<const BoundStep> step;
    std::int64_t units = 0;
  };

  std::vector<Part> parts_;
  Work work_{.units = 0};
};

}  // namespace

std::shared_ptr<const Step> side_by_side(std::vector<std::shared_ptr<const Step>> steps) {
  if (steps.size() == 1) return steps[0];
  return make_step([steps = std::move(steps)](std::span<const std::int64_t> symbols, int threads) {
    auto bound = std::make_unique<BoundSideBySide>();
    for (const auto& step : steps) bound->add(step->bind(symbols, threads));
    return bound;
  });
}

}  // namespace braze
