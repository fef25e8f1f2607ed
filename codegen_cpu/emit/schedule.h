#pragma once

#include <optional>
#include <string>
#include <vector>

#include "codegen/jit/isa.h"
#include "lowering/ir/detached_kernel.h"
#include "lowering/ir/estimates.h"

namespace braze::codegen_cpu {

/// A whole number of vectors and of cache lines.
inline constexpr std::int64_t kRunGranule = 16;

inline constexpr int kVectorsTogether = 4;

/// An outer loop that each stage walks a run of, rather than one iteration at a time.
struct Run {
  Loop loop;
  Expr start;                          ///< The variable that holds the run's first iteration.
  std::int64_t longest = 0;            ///< A multiple of the granule; 0 for no limit.
  std::int64_t granule = kRunGranule;  ///< Runs start at multiples of it.
};

/// The blocks of a stage with transposed accesses. They are large, so that memory is walked in
/// long runs both ways.
struct Tiles {
  BufferId first = 0;  ///< Each transposed access has a Local buffer, from this one on.
  std::int64_t height = 0;
  std::int64_t width = 0;
  std::int64_t stride = 0;
};

/// An address to fetch ahead of its use, once for each vector of a stage.
struct Prefetch {
  BufferId buffer = 0;
  Expr offset;
};

struct StageSchedule {
  /// The loop whose iterations fill a vector's lanes, as a position in the stage's loops.
  std::optional<std::size_t> vector_loop;
  int lanes = 1;
  /// A second loop, along which some accesses are contiguous: they go through transposed tiles.
  std::optional<std::size_t> tile_loop = {};
  Tiles tiles = {};
  std::vector<Prefetch> prefetches = {};
  /// Vectors that the main loop does at once, so that their chains of instructions overlap.
  int together = 1;
  double cycles = 0;  ///< For one execution of the stage.
};

/// How a kernel runs on a CPU. Its work is cut into units: an iteration of the outer loops that
/// remain, and a granule of each run.
struct Schedule {
  /// The loops of `runs` are now in the stages, and Local buffers have room for a run.
  DetachedKernel detached;
  std::vector<Run> runs;
  std::vector<StageSchedule> stages;
  double cycles = 0;
};

Schedule schedule_kernel(const DetachedKernel& detached, Isa isa, const Estimates& estimates);

/// Whether these loops are so short that they run inside a vector loop, and not around it. The
/// coordinates of points, for example, are then read and written in one pass.
bool are_unrolled(std::span<const Loop> loops);

/// StageSchedule::together for a stage with `plan`'s vector loop, which runs `elements` times.
int vectors_together(const Stage& stage, const StageSchedule& plan, double elements);

/// True if `access` is contiguous along `across` but not along `along`, and needs no mask.
bool is_transposed(const Instr& access, const Loop& along, const Loop& across);

/// What was picked, for people.
std::string describe(const Schedule& schedule);

/// Makes a kernel that is too large for a core's caches fetch its memory ahead of time.
void add_prefetches(Schedule& schedule, const Estimates& estimates);

}  // namespace braze::codegen_cpu
