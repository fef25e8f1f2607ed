#include <algorithm>

#include "codegen_cpu/emit/kernel_emitter.h"

namespace braze::codegen_cpu {

Step kernel_step(const Schedule& schedule, const EmittedKernel& emitted,
                 std::shared_ptr<const LoadedCode> code, const Estimates& estimates) {
  const auto& [kernel, buffers, buffer_ids, fault_ids, loop_count] = schedule.detached;
  auto* function = reinterpret_cast<KernelFunction*>(code->symbol(kKernelSymbol));
  const auto run = [function, code = std::move(code), ids = buffer_ids, faults = fault_ids](
                       const Frame& frame, std::int64_t begin, std::int64_t end,
                       std::byte* scratch) {
    function(frame.buffers, ids.data(), frame.symbols, frame.status, faults.data(), begin, end,
             scratch);
  };
  std::vector<std::pair<Expr, double>> costs;  // Each stage's iterations, and the cycles of one.
  bool needs_long_ranges = false;
  for (std::size_t k = 0; k < kernel.stages.size(); ++k) {
    const std::vector<Loop>& loops = kernel.stages[k].loops;
    const bool crosses_rows = kernel.stages[k].accumulates() ||
                              kernel.stages[k].has_loop(Loop::Kind::Serial) ||
                              schedule.stages[k].tile_loop;
    needs_long_ranges |= crosses_rows && !schedule.runs.empty();
    Expr iterations = 1;
    for (const Loop& loop : kernel.outer) iterations *= loop.extent();
    for (const Loop& loop : loops) iterations *= loop.extent();
    costs.emplace_back(iterations, schedule.stages[k].cycles / estimates.iterations(loops));
  }
  return [=, units = emitted.units, scratch = emitted.scratch_bytes](
             std::span<const std::int64_t> symbols, int /*threads*/) {
    double cycles = 0;
    for (const auto& [iterations, each] : costs)
      cycles += static_cast<double>(iterations.evaluate(symbols)) * each;
    return BoundStep{{.units = units.evaluate(symbols),
                      .cycles = as_cycles(cycles),
                      .scratch_bytes = static_cast<std::size_t>(
                          std::max<std::int64_t>(scratch.evaluate(symbols), 0)),
                      .needs_long_ranges = needs_long_ranges},
                     run};
  };
}

}  // namespace braze::codegen_cpu
