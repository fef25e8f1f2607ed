#include "codegen_cpu/emit/kernel_step.h"

#include <algorithm>

namespace braze::codegen_cpu {
namespace {

/// What stays the same for all sizes.
struct Entry {
  std::shared_ptr<const LoadedCode> code;
  KernelFunction* function = nullptr;
  std::vector<BufferId> buffer_ids;
  std::vector<int> fault_ids;
};

class BoundKernel final : public BoundStep {
 public:
  BoundKernel(Entry entry, Work work) : entry_(std::move(entry)), work_(work) {}

  [[nodiscard]] Work work() const override { return work_; }

  void run(const Frame& frame, std::int64_t begin, std::int64_t end,
           std::byte* scratch) const override {
    entry_.function(frame.buffers, entry_.buffer_ids.data(), frame.symbols, frame.status,
                    entry_.fault_ids.data(), begin, end, scratch);
  }

 private:
  Entry entry_;
  Work work_;
};

class KernelStep final : public Step {
 public:
  KernelStep(const Schedule& schedule, const EmittedKernel& emitted,
             std::shared_ptr<const LoadedCode> code, const Estimates& estimates)
      : entry_{std::move(code), nullptr, schedule.detached.buffer_ids, schedule.detached.fault_ids},
        units_(emitted.units),
        scratch_bytes_(emitted.scratch_bytes) {
    entry_.function = reinterpret_cast<KernelFunction*>(entry_.code->symbol(kKernelSymbol));
    const Kernel& kernel = schedule.detached.kernel;
    for (std::size_t k = 0; k < kernel.stages.size(); ++k) {
      const std::vector<Loop>& loops = kernel.stages[k].loops;
      const bool crosses_rows = kernel.stages[k].accumulates() || schedule.stages[k].tile_loop;
      needs_long_ranges_ |= crosses_rows && !schedule.runs.empty();
      Expr iterations = 1;
      for (const Loop& loop : kernel.outer) iterations *= loop.extent();
      for (const Loop& loop : loops) iterations *= loop.extent();
      costs_.push_back({iterations, schedule.stages[k].cycles / estimates.iterations(loops)});
    }
  }

  [[nodiscard]] std::unique_ptr<const BoundStep> bind(std::span<const std::int64_t> symbols,
                                                      int /*threads*/) const override {
    double cycles = 0;
    for (const StageCost& cost : costs_) {
      cycles += static_cast<double>(cost.iterations.evaluate(symbols)) * cost.cycles_each;
    }
    const BoundStep::Work work{.units = units_.evaluate(symbols),
                               .cycles = static_cast<std::int64_t>(std::min(cycles, 0x1p60)),
                               .scratch_bytes = static_cast<std::size_t>(
                                   std::max<std::int64_t>(scratch_bytes_.evaluate(symbols), 0)),
                               .needs_long_ranges = needs_long_ranges_};
    return std::make_unique<BoundKernel>(entry_, work);
  }

 private:
  struct StageCost {
    Expr iterations;
    double cycles_each = 0;
  };

  Entry entry_;
  Expr units_;
  Expr scratch_bytes_;
  std::vector<StageCost> costs_;
  bool needs_long_ranges_ = false;
};

}  // namespace

std::shared_ptr<const Step> kernel_step(const Schedule& schedule, const EmittedKernel& emitted,
                                        std::shared_ptr<const LoadedCode> code,
                                        const Estimates& estimates) {
  return std::make_shared<KernelStep>(schedule, emitted, std::move(code), estimates);
}

}  // namespace braze::codegen_cpu
