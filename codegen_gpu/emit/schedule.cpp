#include "codegen_gpu/emit/schedule.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "lowering/ir/loop_transforms.h"
#include "lowering/passes/passes.h"

namespace braze::codegen_gpu {
namespace {

using Form = GpuStage::Form;

constexpr int kVectorBytes = 16;
/// Rows are shared among enough threads that each has at most this much of their scratch in LDS.
constexpr double kLdsBytesPerThread = 128;
/// Below this many iterations, more threads are better than wider ones.
constexpr double kLeastVectorWork = 1024;
/// Threads side by side that use up a line of the cache.
constexpr int kLeastNeighbours = 8;
constexpr int kColumnNeighbours = 32;
/// Each lane is a copy of the code, so a stage of this many instructions has half as many.
constexpr int kMostLaneCost = 1200;
constexpr int kMostUnrolledCost = 400;
/// The largest block leaves each thread few registers, so it is for kernels up to this cost.
constexpr int kMostThreads = 1024;
constexpr int kLightCost = 64;

int power_of_two_for(double count, int most) {
  return static_cast<int>(
      std::bit_ceil(static_cast<unsigned>(std::clamp<double>(std::ceil(count), 1, most))));
}

bool runs_in_any_order(const Stage& stage, const Loop& loop) {
  return loop.kind == Loop::Kind::Parallel ||
         (loop.kind == Loop::Kind::Reduce && !stage.accumulates());
}

bool changes_what_it_reads(const Stage& stage) {
  return std::ranges::any_of(stage.body, [&](const Instr& a) {
    return std::ranges::any_of(stage.body, [&](const Instr& b) { return conflict(a, b); });
  });
}

/// Whether a scatter's result depends on the order in which it combines.
bool order_matters(const Stage& scatter) {
  const std::optional<Op> op = combining_op(scatter);
  return is_float(scatter.body.back().dtype) && op != Op::Maximum && op != Op::Minimum;
}

int cost_of(std::span<const Stage> stages) {
  int cost = 0;
  for (const Stage& stage : stages) {
    for (const Instr& instr : stage.body)
      cost += instr.kind == Instr::Kind::Apply ? op_info(instr.op).cost : 1;
  }
  return cost;
}

/// As many as registers and the size of the code allow.
int most_lanes(std::span<const Stage> stages) {
  const bool has_doubles = std::ranges::any_of(stages, [](const Stage& stage) {
    return std::ranges::count(stage.body, DType::F64, &Instr::dtype) > 0;
  });
  int lanes = kVectorBytes / (has_doubles ? 4 : 2);
  while (lanes > 1 && lanes * cost_of(stages) > kMostLaneCost) lanes /= 2;
  return lanes;
}

class Scheduler {
 public:
  Scheduler(const Kernel& kernel, const EmitContext& context, BlockShape shape)
      : schedule_{detach(kernel, context.program)},
        kernel_(schedule_.detached.kernel),
        context_(context),
        shape_(shape),
        enough_threads_(context.architecture.enough_threads()),
        estimates_(context.program.hints) {}

  GpuSchedule run() && {
    schedule_.is_atomic = is_long_scatter(kernel_, estimates_, enough_threads_) &&
                          !(context_.deterministic && order_matters(kernel_.stages[0]));
    if (schedule_.is_atomic) hoist_loops(kernel_);
    put_contiguous_last(kernel_.outer, kernel_.stages);
    if (!schedule_.is_atomic) transpose_through_tiles(schedule_, estimates_);
    may_use_lanes_ = !schedule_.is_atomic && estimates_.work(kernel_) >= kLeastVectorWork;
    schedule_.rows_side_by_side = !schedule_.is_transposed && !walks_along_rows();
    if (schedule_.rows_side_by_side) {
      size_column_teams();
    } else {
      size_row_teams();
    }
    const double all_threads = rows() * schedule_.team;
    schedule_.threads = std::max({power_of_two_for(all_threads, block_threads_),
                                  context_.architecture.wave, schedule_.team});
    for (const Stage& stage : kernel_.stages) schedule_.stages.push_back(share(stage));
    place_local_buffers(schedule_);
    return std::move(schedule_);
  }

 private:
  [[nodiscard]] double size(const Loop& loop) const { return estimates_.size(loop.extent()); }
  [[nodiscard]] double rows() const {
    return estimates_.iterations(kernel_.outer) / schedule_.row_lanes;
  }

  /// How many accesses of a row would be coalesced if neighbouring threads went along `loop`.
  [[nodiscard]] double affinity(const Loop& loop, std::span<const Stage> stages) const {
    constexpr double kLocalWeight = 0.01;
    constexpr double kWriteWeight = 1.1;
    double total = 0;
    for (const Stage& stage : stages) {
      for (const Instr& instr : stage.body) {
        if (!instr.accesses() || estimates_.step(instr.expr, loop.variable) != 1) continue;
        const bool is_local = schedule_.detached.buffers[instr.buffer].kind == Buffer::Kind::Local;
        const double count =
            instr.kind == Instr::Kind::Reduce ? 1 : estimates_.iterations(stage.loops);
        total += count * (is_local ? kLocalWeight : instr.writes() ? kWriteWeight : 1);
      }
    }
    return total * std::min(size(loop) / kLeastNeighbours, 1.0);
  }

  void put_contiguous_last(std::vector<Loop>& loops, std::span<const Stage> stages) const {
    const auto best = std::ranges::max_element(
        loops.rbegin(), loops.rend(), {}, [&](const Loop& loop) { return affinity(loop, stages); });
    if (best != loops.rend()) std::rotate(loops.rbegin(), best, best + 1);
  }

  /// The loops that threads can share, with the most contiguous last.
  [[nodiscard]] std::vector<Loop> shareable(const Stage& stage) const {
    std::vector<Loop> loops = stage.loops;
    const bool is_scan = stage.accumulates() && !schedule_.rows_side_by_side;
    std::erase_if(loops,
                  [&](const Loop& loop) { return loop.kind == Loop::Kind::Serial && !is_scan; });
    put_contiguous_last(loops, {&stage, 1});
    return loops;
  }

  [[nodiscard]] double widest_stage() const {
    double most = 1;
    for (const Stage& stage : kernel_.stages)
      most = std::max(most, estimates_.iterations(shareable(stage)));
    return most;
  }

  [[nodiscard]] bool walks_along_rows() const {
    double along = 0;
    for (const Stage& stage : kernel_.stages) {
      const std::vector<Loop> loops = shareable(stage);
      if (!loops.empty() && size(loops.back()) >= kLeastNeighbours)
        along += affinity(loops.back(), {&stage, 1});
    }
    return kernel_.outer.empty() || along > affinity(kernel_.outer.back(), kernel_.stages) ||
           (rows() < kLeastNeighbours && widest_stage() > rows());
  }

  [[nodiscard]] int lanes_for(std::span<const Stage> stages, const Loop& loop) const {
    const int lanes = may_use_lanes_ ? lanes_along(stages, loop) : 1;
    return size(loop) >= lanes ? lanes : 1;
  }

  [[nodiscard]] double local_bytes() const {
    double bytes = 0;
    for (const Buffer& buffer : schedule_.detached.buffers) {
      if (buffer.kind != Buffer::Kind::Local) continue;
      bytes += estimates_.elements(buffer.type.shape) * byte_size(buffer.type.dtype);
    }
    return bytes;
  }

  /// For rows or columns too long for a usual block.
  [[nodiscard]] int largest_block() const {
    // A scan's waves follow each other, so more of them gain nothing.
    const auto scans = [](const Stage& stage) { return stage.has_loop(Loop::Kind::Serial); };
    if (std::ranges::any_of(kernel_.stages, scans)) return shape_.threads;
    const bool is_light =
        cost_of(kernel_.stages) <= kLightCost && local_bytes() <= kLdsBytesPerThread;
    return is_light ? kMostThreads : kMostThreads / 2;
  }

  void size_column_teams() {
    const Loop& columns = kernel_.outer.back();
    schedule_.row_lanes = lanes_for(kernel_.stages, columns);
    const double useful = widest_stage() / shape_.turns;
    const int usual_team = shape_.threads / kColumnNeighbours;
    // A few long columns need threads more than they need wide loads.
    const bool are_few = useful > 2 * usual_team &&
                         rows() < kColumnNeighbours * context_.architecture.compute_units / 2.0;
    if (are_few) {
      schedule_.row_lanes = 1;
      block_threads_ = largest_block();
    }
    const int neighbours = power_of_two_for(size(columns) / schedule_.row_lanes,
                                            are_few ? kLeastNeighbours : kColumnNeighbours);
    schedule_.team =
        power_of_two_for(std::min(enough_threads_ / rows(), useful), block_threads_ / neighbours);
    block_threads_ = std::max(shape_.threads, schedule_.team * neighbours);
  }

  void size_row_teams() {
    // With the same lanes in each stage, an element stays in one thread from one to the next.
    for (const Stage& stage : kernel_.stages) {
      const std::vector<Loop> loops = shareable(stage);
      if (!loops.empty())
        stage_lanes_ = std::max(stage_lanes_, lanes_for({&stage, 1}, loops.back()));
    }
    const double vectors = widest_stage() / stage_lanes_;
    const double wanted = std::max({vectors / shape_.turns, enough_threads_ / rows(),
                                    1.0 * kLeastNeighbours, local_bytes() / kLdsBytesPerThread});
    // Fewer rows at once are more likely to be in the cache when they are read again.
    const int most =
        std::max(power_of_two_for(vectors / shape_.turns, largest_block()), shape_.threads);
    // One tile for each block leaves LDS for the most blocks.
    schedule_.team =
        power_of_two_for(schedule_.is_transposed ? vectors : std::min(wanted, vectors), most);
  }

  [[nodiscard]] GpuStage share(const Stage& stage) const {
    if (stage.loops.empty())
      return {changes_what_it_reads(stage) ? Form::Independent : Form::Replicated};
    std::vector<Loop> free;
    std::vector<Loop> bound;
    for (const Loop& loop : stage.loops)
      (runs_in_any_order(stage, loop) ? free : bound).push_back(loop);
    if (schedule_.rows_side_by_side && schedule_.team == 1)
      return {.around = free, .within = bound};

    GpuStage plan{.spread = free, .within = bound};
    const std::vector<Loop> loops = shareable(stage);
    const bool is_scan = stage.has_loop(Loop::Kind::Serial);
    const bool can_join = stage.accumulates() && !bound.empty() &&
                          (!is_scan || (bound.size() == 1 && !schedule_.rows_side_by_side));
    const double results = estimates_.iterations(free);
    const double terms = estimates_.iterations(bound);
    if (can_join && (free.empty() || (results * shape_.turns < schedule_.team && terms > results) ||
                     (!runs_in_any_order(stage, loops.back()) && terms >= schedule_.team))) {
      plan = {.form = is_scan ? Form::Scan : Form::Reduction, .around = free, .spread = bound};
    }
    put_contiguous_last(plan.spread, {&stage, 1});
    if (!plan.spread.empty() && lanes_for({&stage, 1}, plan.spread.back()) > 1) {
      plan.lanes = std::min(stage_lanes_, most_lanes({&stage, 1}));
    }
    const int cost = cost_of({&stage, 1}) * plan.lanes * schedule_.row_lanes;
    if (plan.within.empty())
      plan.turns_at_once = 4 * cost <= kMostUnrolledCost   ? 4
                           : 2 * cost <= kMostUnrolledCost ? 2
                                                           : 1;
    return plan;
  }

  GpuSchedule schedule_;
  Kernel& kernel_;
  const EmitContext& context_;
  BlockShape shape_;
  double enough_threads_;
  Estimates estimates_;
  int block_threads_ = shape_.threads;
  bool may_use_lanes_ = false;
  int stage_lanes_ = 1;
};

}  // namespace

GpuSchedule schedule_for_gpu(const Kernel& kernel, const EmitContext& context, BlockShape shape) {
  return Scheduler(kernel, context, shape).run();
}

int lanes_along(std::span<const Stage> stages, const Loop& loop) {
  int lanes = 1;
  for (const Stage& stage : stages) {
    for (const Instr& instr : stage.body) {
      if (!instr.accesses() || instr.expr.stride_along(loop.variable) != Expr(1)) continue;
      // A mask does not decide: the values that it selects would take too many registers.
      lanes =
          std::max(lanes, kVectorBytes / (instr.dtype == DType::Bool ? 4 : byte_size(instr.dtype)));
    }
  }
  return std::min(lanes, most_lanes(stages));
}

std::string describe(const GpuSchedule& schedule) {
  int lanes = schedule.row_lanes;
  for (const GpuStage& stage : schedule.stages) lanes = std::max(lanes, stage.lanes);
  std::string text = fmt::format("{} threads in a block, {} for each {}, {} {} at a time",
                                 schedule.threads, schedule.team,
                                 schedule.is_transposed ? "tile that is transposed in LDS"
                                 : schedule.rows_side_by_side && schedule.team > 1 ? "column"
                                                                                   : "row",
                                 lanes, lanes == 1 ? "element" : "elements");
  if (std::ranges::count(schedule.stages, Form::Scan, &GpuStage::form) > 0)
    text += ", scanned together";
  return schedule.is_atomic ? text + ", with atomics" : text;
}

}  // namespace braze::codegen_gpu
