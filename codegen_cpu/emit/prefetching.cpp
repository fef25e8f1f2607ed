#include <algorithm>

#include "codegen_cpu/emit/schedule.h"

namespace braze::codegen_cpu {
namespace {

constexpr double kLeastStreamBytes = 256 * 1024;
constexpr int kBytesAhead = 128;
constexpr double kManyRows = 16;
constexpr double kManyColumns = 128;

/// While a row's slowest stage computes, memory would be idle: it fetches the rest of this row
/// and the start of the next.
void prefetch_across_stages(Schedule& schedule) {
  const Kernel& kernel = schedule.detached.kernel;
  const auto slowest = static_cast<std::size_t>(
      std::ranges::max_element(schedule.stages, {}, &StageSchedule::cycles) -
      schedule.stages.begin());
  const auto is_one_sweep = [&](std::size_t k) {
    return kernel.stages[k].loops.size() == 1 && schedule.stages[k].lanes > 1;
  };
  if (kernel.outer.empty() || !is_one_sweep(slowest)) return;
  const Loop& sweep = kernel.stages[slowest].loops[0];
  const Expr& row = kernel.outer.back().variable;
  std::vector<bool> seen(schedule.detached.buffers.size());
  for (std::size_t k = 0; k < kernel.stages.size(); ++k) {
    const Stage& stage = kernel.stages[k];
    if (!is_one_sweep(k) || stage.loops[0].extent() != sweep.extent()) continue;
    for (const Instr& instr : stage.body) {
      if (!instr.accesses() || seen[instr.buffer]) continue;
      seen[instr.buffer] = true;
      const bool streams = instr.expr.stride_along(stage.loops[0].variable) == Expr(1) &&
                           instr.expr.uses(row) && !instr.expr.uses(AtomKind::Value);
      if (k == slowest || !streams) continue;
      const Expr offset = instr.expr.substitute(stage.loops[0].variable, sweep.variable);
      schedule.stages[slowest].prefetches.push_back(
          {instr.buffer, k < slowest ? offset + offset.stride_along(row).value_or(0) : offset});
    }
  }
}

/// A column reduction walks along many rows at once, which is more than the processor can follow.
void prefetch_along_rows(const Stage& stage, StageSchedule& plan,
                         const std::vector<Buffer>& buffers, const Estimates& estimates) {
  if (plan.lanes == 1 || !stage.has_loop(Loop::Kind::Reduce)) return;
  const Loop& columns = stage.loops[plan.vector_loop.value()];
  const Loop& rows = *std::ranges::find(stage.loops, Loop::Kind::Reduce, &Loop::kind);
  if (columns.kind != Loop::Kind::Parallel || estimates.size(rows.extent()) < kManyRows ||
      estimates.size(columns.extent()) < kManyColumns) {
    return;
  }
  for (const Instr& load : stage.body) {
    if (load.kind == Instr::Kind::Load && buffers[load.buffer].kind != Buffer::Kind::Local &&
        load.expr.stride_along(columns.variable) == Expr(1) && load.expr.uses(rows.variable) &&
        !load.expr.uses(AtomKind::Value)) {
      plan.prefetches.push_back({load.buffer, load.expr + kBytesAhead / byte_size(load.dtype)});
    }
  }
}

}  // namespace

void add_prefetches(Schedule& schedule, const Estimates& estimates) {
  const Kernel& kernel = schedule.detached.kernel;
  if (estimates.work(kernel) * sizeof(float) < kLeastStreamBytes) return;
  if (schedule.runs.empty()) prefetch_across_stages(schedule);
  for (std::size_t k = 0; k < kernel.stages.size(); ++k)
    prefetch_along_rows(kernel.stages[k], schedule.stages[k], schedule.detached.buffers, estimates);
}

}  // namespace braze::codegen_cpu
