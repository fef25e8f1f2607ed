#pragma once

#include <map>
#include <string>
#include <vector>

#include "codegen_gpu/emit/emitters.h"
#include "lowering/ir/detached_kernel.h"
#include "lowering/ir/estimates.h"

namespace braze::codegen_gpu {

/// How the threads of a team share one stage.
struct GpuStage {
  enum class Form : std::uint8_t {
    Independent,  ///< Each thread has results of its own.
    Reduction,    ///< The team combines what its threads have accumulated.
    Scan,         ///< The team scans a vector for each of its threads at a time.
    Replicated,   ///< There is no loop, and each thread computes the same values.
  };

  Form form = Form::Independent;
  std::vector<Loop> around = {};  ///< All threads run these, around the others.
  std::vector<Loop> spread = {};  ///< Threads take turns with the iterations of these.
  std::vector<Loop> within = {};  ///< A thread runs these for each of its turns.
  int lanes = 1;                  ///< Along the last of `spread`.
  bool waits = false;             ///< It needs a barrier before it.
  bool is_unrolled = false;
  int turns_at_once = 1;  ///< If it is not unrolled whole.
};

/// Where a kernel keeps a buffer.
enum class Home : std::uint8_t {
  Memory,
  Register,  ///< Each thread has the one element.
  Slices,    ///< Each thread has the elements of its own turns, in registers.
  Shared,    ///< In LDS, or in scratch memory where that is too small.
};

/// How a kernel runs on a GPU. A team of threads does a row, and a block has one or more teams.
struct GpuSchedule {
  /// Local buffers and their offsets are now those of their homes.
  DetachedKernel detached;
  int threads = 0;
  int team = 1;
  /// Neighbouring threads have neighbouring rows, rather than the same.
  bool rows_side_by_side = false;
  int row_lanes = 1;  ///< Rows that a team does at once, along the last outer loop.
  bool is_atomic = false;
  bool is_transposed = false;
  std::vector<GpuStage> stages = {};
  std::vector<Home> homes = {};  ///< By buffer.
  /// By loop variable, where a loop ends early in some rows.
  std::map<Expr, Expr, ExprLess> ends = {};
  Expr turn = {};        ///< The variable that counts a thread's turns in a stage.
  Expr first_lane = {};  ///< The variable that has the value of a vector's first lane.

  [[nodiscard]] int teams() const { return threads / team; }
  /// The distance between a team's threads.
  [[nodiscard]] int stride() const { return rows_side_by_side ? teams() : 1; }
};

/// What a schedule aims for.
struct BlockShape {
  int threads = 0;  ///< A block has more only for a few long rows or columns.
  int turns = 0;    ///< The vectors of a row that each thread does.
};

GpuSchedule schedule_for_gpu(const Kernel& kernel, const EmitContext& context, BlockShape shape);

/// How many iterations of `loop` a thread should do at once, for accesses of up to 128 bits.
int lanes_along(std::span<const Stage> stages, const Loop& loop);

/// What was picked, for people.
std::string describe(const GpuSchedule& schedule);

/// Gives each buffer a home and its accesses the offsets there, and puts barriers between the
/// stages whose threads use each other's results.
void place_local_buffers(GpuSchedule& schedule);

/// If a pointwise kernel walks some memory across its last outer loop, makes each row a square of
/// two loops. Stages before and after it move those accesses through Local tiles, in memory's
/// order.
void transpose_through_tiles(GpuSchedule& schedule, const Estimates& estimates);

}  // namespace braze::codegen_gpu
