#include <algorithm>

#include "codegen_gpu/emit/schedule.h"
#include "lowering/ir/loop_transforms.h"

namespace braze::codegen_gpu {
namespace {

constexpr std::int64_t kUsualSide = 32;
constexpr double kLeastExtent = 16;
constexpr std::size_t kMostTiles = 3;

/// The accesses that are contiguous along `across` only, and can move to a stage of their own.
std::vector<InstrId> crossing(const Stage& stage, const Loop& along, const Loop& across) {
  std::vector<InstrId> found;
  for (InstrId id = 0; id < std::ssize(stage.body) && found.size() < kMostTiles; ++id) {
    const Instr& instr = stage.body[id];
    const auto conflicts = [&](const Instr& other) { return conflict(instr, other); };
    if (instr.accesses() && !instr.accumulates() && instr.predicate == kAlways &&
        !instr.expr.uses(AtomKind::Value) && instr.expr.stride_along(across.variable) == Expr(1) &&
        instr.expr.uses(along.variable) && instr.expr.stride_along(along.variable) != Expr(1) &&
        std::ranges::none_of(stage.body, conflicts)) {
      found.push_back(id);
    }
  }
  return found;
}

/// Leaves an outer loop over squares, and returns the loop within one.
Loop cut(GpuSchedule& schedule, const Loop& whole, std::int64_t side) {
  DetachedKernel& detached = schedule.detached;
  const Loop square{
      Expr::variable(AtomKind::Loop, detached.loop_count++, ceil_div(whole.extent(), side))};
  Loop inner{Expr::variable(AtomKind::Loop, detached.loop_count++, side)};
  substitute(detached.kernel, whole.variable, square.variable * side + inner.variable);
  std::erase_if(detached.kernel.outer,
                [&](const Loop& loop) { return loop.variable == whole.variable; });
  if (square.variable != 0) detached.kernel.outer.push_back(square);
  if (mod(whole.extent(), side) != 0)
    schedule.ends[inner.variable] = whole.extent() - square.variable * side;
  return inner;
}

void add_copy(Stage& stage, Instr from, Instr to) {
  from.kind = Instr::Kind::Load;
  from.operands.clear();
  to.kind = Instr::Kind::Store;
  to.operands = {static_cast<InstrId>(stage.body.size())};
  stage.body.insert(stage.body.end(), {from, to});
}

}  // namespace

void transpose_through_tiles(GpuSchedule& schedule, const Estimates& estimates) {
  DetachedKernel& detached = schedule.detached;
  Kernel& kernel = detached.kernel;
  if (kernel.stages.size() != 1 || !kernel.stages[0].loops.empty() || kernel.outer.size() < 2)
    return;
  if (std::ranges::count(detached.buffers, Buffer::Kind::Local, &Buffer::kind) > 0) return;
  const Loop along = kernel.outer.back();
  const auto across = std::ranges::find_if(kernel.outer, [&](const Loop& loop) {
    return std::min(estimates.size(loop.extent()), estimates.size(along.extent())) >=
               kLeastExtent &&
           !crossing(kernel.stages[0], along, loop).empty();
  });
  if (across == kernel.outer.end()) return;

  const std::vector<InstrId> moved = crossing(kernel.stages[0], along, *across);
  // A row of a tile should be a whole line of the cache, also in a narrow dtype.
  const auto is_narrow = [&](InstrId id) { return byte_size(kernel.stages[0].body[id].dtype) < 4; };
  const bool is_large =
      std::min(estimates.size(across->extent()), estimates.size(along.extent())) >= 8 * kUsualSide;
  const std::int64_t side =
      kUsualSide * (is_large && std::ranges::all_of(moved, is_narrow) ? 2 : 1);
  // One more than the side, so that a column of a tile lies in different banks.
  const std::int64_t stride = side + 1;
  const Loop row = cut(schedule, Loop(*across), side);
  const Loop column = cut(schedule, along, side);
  Stage before{{column, row}, {}};
  Stage after = before;
  kernel.stages[0].loops = {row, column};
  for (const InstrId id : moved) {
    Instr& instr = kernel.stages[0].body[id];
    const Instr in_memory = instr;
    instr.buffer = static_cast<BufferId>(detached.buffers.size());
    instr.expr = row.variable * stride + column.variable;
    detached.buffers.push_back({Buffer::Kind::Local, 0, {instr.dtype, {side * stride}}, {1}});
    if (instr.writes()) {
      add_copy(after, instr, in_memory);
    } else {
      add_copy(before, in_memory, instr);
    }
  }
  if (!before.body.empty()) kernel.stages.insert(kernel.stages.begin(), before);
  if (!after.body.empty()) kernel.stages.push_back(after);
  schedule.is_transposed = true;
}

}  // namespace braze::codegen_gpu
