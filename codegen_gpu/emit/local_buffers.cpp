#include <algorithm>

#include "codegen_gpu/emit/schedule.h"

namespace braze::codegen_gpu {
namespace {

using Form = GpuStage::Form;

/// Each turn is a copy of the stage's code.
constexpr std::int64_t kMostUnrolledTurns = 4;

struct Access {
  Instr* instr;
  GpuStage* stage;
};

std::vector<Access> accesses_to(BufferId id, GpuSchedule& schedule) {
  std::vector<Access> found;
  for (std::size_t k = 0; k < schedule.stages.size(); ++k) {
    for (Instr& instr : schedule.detached.kernel.stages[k].body) {
      if (instr.accesses() && instr.buffer == id) found.push_back({&instr, &schedule.stages[k]});
    }
  }
  return found;
}

/// Whether each thread of the team has what this access writes, if it writes.
bool is_known_to_all(const Access& access) {
  return !access.instr->writes() || access.stage->form == Form::Replicated ||
         (access.stage->form == Form::Reduction && access.instr->kind == Instr::Kind::Reduce);
}

/// Whether each element is used in the same turn of the same thread by all accesses.
bool stays_in_its_thread(std::span<const Access> accesses, const Expr& size) {
  return std::ranges::all_of(accesses, [&](const Access& access) {
    const GpuStage& stage = *access.stage;
    return stage.form != Form::Scan && stage.spread.size() == 1 &&
           stage.spread[0].extent() == size && access.instr->expr == stage.spread[0].variable &&
           stage.lanes == accesses[0].stage->lanes;
  });
}

Home place(BufferId id, GpuSchedule& schedule) {
  Buffer& buffer = schedule.detached.buffers[id];
  if (buffer.kind != Buffer::Kind::Local) return Home::Memory;
  Expr& size = buffer.type.shape[0];
  const std::vector<Access> accesses = accesses_to(id, schedule);
  const int lanes = accesses[0].stage->lanes;
  const Expr turns = ceil_div(size, schedule.team * lanes);
  Home home = Home::Shared;
  if (size == 1 && (schedule.team == 1 || std::ranges::all_of(accesses, is_known_to_all))) {
    home = Home::Register;
    for (const Access& access : accesses) access.instr->expr = 0;
  } else if (size.is_constant() && provably_le(turns, kMostUnrolledTurns) &&
             stays_in_its_thread(accesses, size)) {
    home = Home::Slices;
    size = turns * lanes;
    for (const Access& access : accesses) {
      Expr& offset = access.instr->expr;
      offset = schedule.turn * lanes + (lanes > 1 ? offset - schedule.first_lane : Expr(0));
      access.stage->is_unrolled = true;
    }
  }
  if (schedule.row_lanes > 1) {
    const Expr lane = schedule.detached.kernel.outer.back().variable - schedule.first_lane;
    size *= schedule.row_lanes;
    for (const Access& access : accesses)
      access.instr->expr = access.instr->expr * schedule.row_lanes + lane;
  }
  return home;
}

void add_barriers(GpuSchedule& schedule) {
  std::vector<const Instr*> since_barrier;
  for (std::size_t k = 0; k < schedule.stages.size(); ++k) {
    std::vector<const Instr*> own;
    for (const Instr& instr : schedule.detached.kernel.stages[k].body) {
      if (!instr.accesses()) continue;
      const Home home = schedule.homes[instr.buffer];
      if (home == Home::Register || home == Home::Slices) continue;
      own.push_back(&instr);
      schedule.stages[k].waits |= std::ranges::any_of(
          since_barrier, [&](const Instr* earlier) { return conflict(*earlier, instr); });
    }
    if (schedule.stages[k].waits) since_barrier.clear();
    since_barrier.insert(since_barrier.end(), own.begin(), own.end());
  }
}

}  // namespace

void place_local_buffers(GpuSchedule& schedule) {
  DetachedKernel& detached = schedule.detached;
  // Their extents are too large for the simplifier to conclude anything from.
  constexpr std::int64_t kUnbounded = std::int64_t{1} << 40;
  schedule.turn = Expr::variable(AtomKind::Loop, detached.loop_count++, kUnbounded);
  schedule.first_lane = Expr::variable(AtomKind::Loop, detached.loop_count++, kUnbounded);
  for (BufferId id = 0; id < std::ssize(detached.buffers); ++id)
    schedule.homes.push_back(place(id, schedule));
  if (schedule.team > 1) add_barriers(schedule);
}

}  // namespace braze::codegen_gpu
