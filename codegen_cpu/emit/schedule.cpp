#include "codegen_cpu/emit/schedule.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <ranges>

#include "codegen/expression_printer.h"
#include "lowering/ir/loop_transforms.h"

namespace braze::codegen_cpu {
namespace {

// Costs, in vector instructions.
constexpr double kLoopCost = 2;
constexpr double kTransposeCost = 5;
constexpr double kFoldCost = 12;
constexpr double kInstructionsPerCycle = 2;
/// Finishing one row before the next keeps it in the nearest cache, which costs do not show.
constexpr double kRowAdvantage = 0.8;

/// The Local buffers of a run should stay in the second-level cache.
constexpr double kRunBytes = 192 * 1024;
constexpr std::int64_t kLongestRun = 1024;
constexpr std::int64_t kShortRow = 128;
constexpr double kManyRows = 256;
constexpr std::int64_t kTileHeight = 64;
constexpr std::int64_t kTileBytes = 1 << 18;

// A loop over several vectors at once is more code to compile, which has to repay itself.
constexpr double kLeastWideElements = 1 << 15;
constexpr double kManyElements = 1 << 18;
constexpr int kCheapestWideMap = 16;
constexpr int kCostliestWideOp = 25;
constexpr int kCostliestWideStage = 80;

bool is_plain(const Stage& stage) {
  return !stage.accumulates() && !stage.has_loop(Loop::Kind::Serial);
}

/// As in prelude/memory.h, a short stride takes whole vectors and shuffles.
double strided_cost(const Instr& access, const Expr& stride, int lanes) {
  const std::int64_t step = stride.as_constant().value_or(lanes);
  if (step == -1) return 2;
  const bool shuffles = step >= 2 && step <= lanes / 2 + 1 && (!access.writes() || lanes == 16);
  return shuffles ? 2.0 * static_cast<double>(step) : 1.5 * lanes;
}

/// Whether lanes may hold neighbours along a scan. That regroups its operations, which a float
/// result must not show: a sum of float32 in float64 has bits to spare.
bool scans_in_lanes(const Stage& stage) {
  const auto may_regroup = [&](const Instr& instr) {
    if (instr.kind != Instr::Kind::Scan || !is_float(instr.dtype)) return true;
    if (instr.op == Op::Maximum || instr.op == Op::Minimum) return true;
    const Instr& term = stage.body[instr.operands[0]];
    return instr.op != Op::Mul && term.kind == Instr::Kind::Apply && term.op == Op::Cast &&
           stage.body[term.operands[0]].dtype == DType::F32;
  };
  return stage.accumulates() && std::ranges::all_of(stage.body, may_regroup) &&
         std::ranges::count(stage.loops, Loop::Kind::Serial, &Loop::kind) == 1;
}

std::optional<std::size_t> tile_loop_for(const Stage& stage, const Loop& along,
                                         std::span<const Loop> candidates) {
  if (!is_plain(stage)) return std::nullopt;
  for (std::size_t k = 0; k < candidates.size(); ++k) {
    const auto crosses = [&](const Instr& instr) {
      return is_transposed(instr, along, candidates[k]);
    };
    if (std::ranges::any_of(stage.body, crosses)) return k;
  }
  return std::nullopt;
}

void add_tiles(Schedule& schedule) {
  std::vector<Buffer>& buffers = schedule.detached.buffers;
  for (std::size_t k = 0; k < schedule.stages.size(); ++k) {
    StageSchedule& plan = schedule.stages[k];
    if (!plan.tile_loop || !plan.vector_loop) continue;
    const Stage& stage = schedule.detached.kernel.stages[k];
    const Loop& along = stage.loops[*plan.vector_loop];
    const Loop& across = stage.loops[*plan.tile_loop];
    std::vector<DType> dtypes;
    std::int64_t bytes = 0;
    for (const Instr& instr : stage.body) {
      if (!is_transposed(instr, along, across)) continue;
      dtypes.push_back(instr.dtype);
      bytes += byte_size(instr.dtype);
    }
    const auto at_most = [](std::int64_t limit, const Loop& loop) {
      const std::int64_t needed = loop.extent().as_constant().value_or(limit) + kRunGranule - 1;
      return std::max(std::min(limit, needed) / kRunGranule, std::int64_t{1}) * kRunGranule;
    };
    const std::int64_t width =
        at_most(std::min(kLongestRun, kTileBytes / (kTileHeight * bytes)), along);
    // An odd number of cache lines, so that a tile's column does not crowd one cache set.
    plan.tiles = {static_cast<BufferId>(buffers.size()), at_most(kTileHeight, across), width,
                  width | kRunGranule};
    for (const DType dtype : dtypes) {
      buffers.push_back(
          {Buffer::Kind::Local, 0, {dtype, {plan.tiles.height * plan.tiles.stride}}, {1}});
    }
  }
}

class Scheduler {
 public:
  Scheduler(Isa isa, const Estimates& estimates)
      : lanes_(vector_bytes(isa) / 4), estimates_(estimates) {}

  [[nodiscard]] Schedule best_for(const DetachedKernel& detached) const {
    Schedule best = with_runs(detached, {});
    best.cycles *= kRowAdvantage;
    const std::vector<Loop>& outer = detached.kernel.outer;
    for (auto loop = outer.rbegin(); loop != outer.rend(); ++loop) {
      const std::span<const Loop> inner(loop.base(), outer.end());
      if (!are_unrolled(inner)) {
        consider(best, with_runs(detached, {*loop}));
      } else if (is_one_short_row(outer, std::span(outer).last(inner.size() + 1))) {
        consider(
            best,
            with_runs(with_loops_inside(detached, std::span(outer).last(inner.size() + 1)), {}));
      } else {
        consider(best, with_runs(with_loops_inside(detached, inner), {*loop}));
      }
      for (const Stage& stage : detached.kernel.stages) {
        if (const auto across = tile_loop_for(stage, *loop, outer)) {
          consider(best, with_runs(detached, {outer[*across], *loop}));
          break;
        }
      }
    }
    const Kernel& kernel = best.detached.kernel;
    for (std::size_t k = 0; k < kernel.stages.size(); ++k) {
      const double elements =
          estimates_.iterations(kernel.outer) * estimates_.iterations(kernel.stages[k].loops);
      best.stages[k].together = vectors_together(kernel.stages[k], best.stages[k], elements);
    }
    add_prefetches(best, estimates_);
    add_tiles(best);
    return best;
  }

 private:
  static void consider(Schedule& best, Schedule candidate) {
    if (candidate.cycles < best.cycles) best = std::move(candidate);
  }

  [[nodiscard]] double instructions(const Stage& stage, const StageSchedule& plan) const {
    const Loop* along = plan.lanes > 1 ? &stage.loops[*plan.vector_loop] : nullptr;
    const Variation variation(stage, along != nullptr ? along->variable : Expr());
    double count = kLoopCost;
    for (const Instr& instr : stage.body) {
      if (instr.kind == Instr::Kind::Constant) continue;
      const auto stride = variation.stride(instr.expr);
      if (instr.kind == Instr::Kind::Apply) {
        count += op_info(instr.op).cost;
      } else if (instr.kind == Instr::Kind::Scan) {
        const bool in_lanes = along != nullptr && along->kind == Loop::Kind::Serial;
        count += (op_info(instr.op).cost + 2) * (in_lanes ? std::log2(plan.lanes) + 1 : 1);
      } else if (!instr.accesses()) {
        count += variation.varies(instr.expr) ? 4 : 1;  // Indices are 64 bits wide.
      } else if (stride == Expr(0) || stride == Expr(1)) {
        count += 1;
      } else if (plan.tile_loop && is_transposed(instr, *along, stage.loops[*plan.tile_loop])) {
        // Squares that are not full go element by element.
        const double across = estimates_.size(stage.loops[*plan.tile_loop].extent());
        const bool is_full = std::min(across, estimates_.size(along->extent())) >= plan.lanes;
        count += is_full ? kTransposeCost : 3 * plan.lanes;
      } else {
        count += stride ? strided_cost(instr, *stride, plan.lanes) : 2.5 * plan.lanes;
      }
    }
    return count;
  }

  [[nodiscard]] StageSchedule priced(const Stage& stage, StageSchedule plan) const {
    double steps = 1;
    double folds = 1;
    for (std::size_t k = 0; k < stage.loops.size(); ++k) {
      const double extent = estimates_.size(stage.loops[k].extent());
      steps *= k == plan.vector_loop ? std::ceil(extent / plan.lanes) : extent;
      if (stage.loops[k].kind == Loop::Kind::Parallel) folds *= extent;
    }
    const bool folds_lanes =
        plan.lanes > 1 && stage.loops[*plan.vector_loop].kind == Loop::Kind::Reduce;
    plan.cycles = (steps * instructions(stage, plan) + (folds_lanes ? folds * kFoldCost : 0)) /
                  kInstructionsPerCycle;
    return plan;
  }

  [[nodiscard]] StageSchedule best_for(const Stage& stage) const {
    StageSchedule scalar;
    for (std::size_t k = 0; k < stage.loops.size(); ++k) {
      if (stage.loops[k].kind == Loop::Kind::Reduce) scalar.vector_loop = k;
    }
    StageSchedule best = priced(stage, scalar);
    for (std::size_t k = stage.loops.size(); k-- > 0;) {
      if (stage.loops[k].kind == Loop::Kind::Serial && !scans_in_lanes(stage)) continue;
      for (const auto across :
           {std::optional<std::size_t>(), tile_loop_for(stage, stage.loops[k], stage.loops)}) {
        StageSchedule candidate = priced(stage, {k, lanes_, across});
        if (candidate.cycles < best.cycles) best = std::move(candidate);
      }
    }
    return best;
  }

  [[nodiscard]] std::int64_t longest_run(const DetachedKernel& detached, const Loop& loop,
                                         double other_runs) const {
    double row_bytes = 0;
    for (const Buffer& buffer : detached.buffers) {
      if (buffer.kind != Buffer::Kind::Local) continue;
      row_bytes += estimates_.elements(buffer.type.shape) * byte_size(buffer.type.dtype);
    }
    if (row_bytes == 0) return detached.kernel.stages.size() > 1 ? kLongestRun : 0;
    const auto fitting = static_cast<std::int64_t>(kRunBytes / (row_bytes * other_runs));
    const std::int64_t useful =
        std::min(loop.extent().as_constant().value_or(kLongestRun), kLongestRun);
    return std::max<std::int64_t>(std::min(fitting, useful + kRunGranule - 1) / kRunGranule, 1) *
           kRunGranule;
  }

  /// Gives each Local buffer an innermost axis that the run's iterations index.
  static void widen_locals(DetachedKernel& detached, const Run& run) {
    for (Stage& stage : detached.kernel.stages) {
      for (Instr& instr : stage.body) {
        if (!instr.accesses() || detached.buffers[instr.buffer].kind != Buffer::Kind::Local)
          continue;
        instr.expr = instr.expr * run.longest + run.loop.variable - run.start;
      }
    }
    for (Buffer& buffer : detached.buffers) {
      if (buffer.kind == Buffer::Kind::Local) buffer.type.shape[0] *= run.longest;
    }
  }

  /// Then threads need not share a row, and its bounds and masks are constants.
  [[nodiscard]] bool is_one_short_row(std::span<const Loop> all, std::span<const Loop> last) const {
    const Expr& length = last.front().extent();
    return length.is_constant() && length != 0 && provably_le(length, kShortRow) &&
           estimates_.iterations(all) >= kManyRows * estimates_.iterations(last);
  }

  static DetachedKernel with_loops_inside(DetachedKernel detached, std::span<const Loop> loops) {
    for (const Loop& loop : std::views::reverse(loops)) {
      widen_locals(detached, {loop, 0, loop.extent().constant_term()});
      push_loop_inward(detached.kernel, loop.variable);
    }
    return detached;
  }

  /// Only the last of `loops` has runs longer than a granule.
  [[nodiscard]] Schedule with_runs(const DetachedKernel& detached,
                                   const std::vector<Loop>& loops) const {
    Schedule schedule{detached, {}, {}, 0};
    Kernel& kernel = schedule.detached.kernel;
    for (const Loop& loop : loops) {
      const Expr start =
          Expr::variable(AtomKind::Loop, schedule.detached.loop_count++, loop.extent());
      const std::int64_t longest = longest_run(detached, loop, loops.size() > 1 ? kTileHeight : 1);
      schedule.runs.push_back(&loop == &loops.back() ? Run{loop, start, longest}
                                                     : Run{loop, start, kTileHeight, kTileHeight});
      widen_locals(schedule.detached, schedule.runs.back());
    }
    for (const auto& loop : std::views::reverse(loops)) {
      push_loop_inward(kernel, loop.variable);
    }
    for (const Stage& stage : kernel.stages) {
      schedule.stages.push_back(best_for(stage));
      schedule.cycles += schedule.stages.back().cycles * estimates_.iterations(kernel.outer);
    }
    return schedule;
  }

  int lanes_;
  const Estimates& estimates_;
};

}  // namespace

bool is_transposed(const Instr& access, const Loop& along, const Loop& across) {
  if (!access.accesses() || access.predicate != kAlways || access.expr.uses(AtomKind::Value)) {
    return false;
  }
  const auto stride = access.expr.stride_along(along.variable);
  return stride && *stride != 0 && *stride != 1 && !stride->uses(AtomKind::Loop) &&
         access.expr.stride_along(across.variable) == Expr(1);
}

bool are_unrolled(std::span<const Loop> loops) {
  constexpr int kLongest = 4;
  constexpr int kMostIterations = 16;
  Expr iterations = 1;
  for (const Loop& loop : loops) {
    if (!loop.extent().is_constant() || !provably_le(loop.extent(), kLongest)) return false;
    iterations *= loop.extent();
  }
  return provably_le(1, iterations) && provably_le(iterations, kMostIterations);
}

int vectors_together(const Stage& stage, const StageSchedule& plan, double elements) {
  // With 32 registers and shorter formulas, AVX-512 gains too little to compile longer for it.
  if (plan.lanes == 1 || plan.lanes == 16 || elements < kLeastWideElements) return 1;
  const Loop& along = stage.loops[plan.vector_loop.value()];
  if (stage.accumulates() && along.kind != Loop::Kind::Reduce) return 1;
  const Variation variation(stage, along.variable);
  int cost = 0;
  for (InstrId id = 0; id < std::ssize(stage.body); ++id) {
    const Instr& instr = stage.body[id];
    if (instr.kind == Instr::Kind::Assert) return 1;
    if (!variation.varies(id)) continue;
    const bool is_contiguous =
        instr.kind == Instr::Kind::Reduce || variation.stride(instr.expr) == Expr(1);
    const bool is_narrow = byte_size(instr.dtype) <= 4 && instr.dtype != DType::F16;
    if (!is_narrow || variation.varies(instr.predicate) || (instr.accesses() && !is_contiguous))
      return 1;
    const int own = instr.kind == Instr::Kind::Apply ? op_info(instr.op).cost : 1;
    if (own > kCostliestWideOp) return 1;
    cost += own;
  }
  const bool pays = stage.accumulates() || cost >= kCheapestWideMap || elements >= kManyElements;
  return pays && cost <= kCostliestWideStage ? kVectorsTogether : 1;
}

Schedule schedule_kernel(const DetachedKernel& detached, Isa isa, const Estimates& estimates) {
  return Scheduler(isa, estimates).best_for(detached);
}

std::string describe(const Schedule& schedule) {
  std::vector<std::string> parts;
  for (std::size_t k = 0; k < schedule.stages.size(); ++k) {
    const StageSchedule& plan = schedule.stages[k];
    const Stage& stage = schedule.detached.kernel.stages[k];
    if (plan.lanes == 1) {
      parts.emplace_back("scalar");
      continue;
    }
    const Loop& loop = stage.loops[*plan.vector_loop];
    const char* column_form = stage.accumulates() ? "column reduction" : "map";
    const char* row_form = loop.kind == Loop::Kind::Reduce ? "row reduction" : "row scan";
    const char* form = loop.kind == Loop::Kind::Parallel ? column_form : row_form;
    parts.push_back(fmt::format("{}, {} lanes along {}", plan.tile_loop ? "tiled transpose" : form,
                                plan.lanes, to_string(loop.extent())));
  }
  return fmt::format("{}", fmt::join(parts, "; "));
}

}  // namespace braze::codegen_cpu
