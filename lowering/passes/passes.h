#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "lowering/ir/estimates.h"
#include "lowering/ir/loop_ir.h"
#include "lowering/ir/tuning.h"

// The passes on loop nests, in the order in which they run. The lowering stores every value that
// is used twice; these take back what trips through memory they can.

namespace braze::lowering {

/// Makes a pointwise kernel the epilogue of the Matmul or Conv whose result only it reads, so that
/// the result never reaches memory. `takes_epilogue` says for which calls the target can do that.
void fuse_epilogues(Program& program, const std::function<bool(const Call&)>& takes_epilogue);

/// A Matmul's or Conv's result is a row-major matrix in memory, with this many columns.
const Expr& columns_of(const Call& call);

/// Below this many iterations, threads and caches do not matter.
inline constexpr double kSmallWork = 8192;

/// Moves a small kernel ahead of the large ones just before it that read the same buffer. Left
/// in place, it could block their fusion with a later kernel that needs its result.
void hoist_small_kernels(Program& program);

/// Two kernels that use the same buffer and were left apart.
struct FusionRefusal {
  int first_origin = -1;
  int second_origin = -1;
  std::string reason;
};

/// Joins kernels with their producers and with others that read what they read, wherever that is
/// legal and should be faster.
std::vector<FusionRefusal> fuse_kernels(Program& program, const Tuning& tuning = {});

/// Within each kernel, runs stages with matching loops as one, so that they share loads and hand
/// values over in registers.
void merge_stages(Program& program);

/// Drops the writes to temporaries that nothing reads, and shrinks each temporary that only one
/// kernel uses to a Local buffer of one row.
void shrink_temporaries(Program& program);

/// By BufferId. Buffers whose lifetimes do not overlap can share memory.
std::vector<Lifetime> lifetimes_of(const Program& program);

/// Makes a kernel the prologue of the Matmul that alone reads its result, where that result is
/// much larger than what it is made from, as dequantized weights are. It then never reaches memory.
/// `takes_prologue` says for which calls the target can do that.
void fuse_prologues(Program& program, const std::function<bool(const Call&)>& takes_prologue);

/// Lets pointwise work write its result over a temporary that it is the last to read, element for
/// element. The cache then holds one tensor instead of two.
void overwrite_dead_operands(Program& program);

/// True for a kernel that is one scatter, with too few rows and too many writes in each for
/// Tuning::gpu_threads to do them in order.
bool is_long_scatter(const Kernel& kernel, const Estimates& estimates, double gpu_threads);

/// The op with which a scatter's store combines the element that is there, if it does.
std::optional<Op> combining_op(const Stage& scatter);

/// Rewrites each long scatter that overwrites, so that its writes may run in any order and the last
/// still wins: kernels before it find the last writer of each element.
void elect_last_writers(Program& program, double gpu_threads);

/// Marks the steps that can run with the one before, with no barrier between them. That saves the
/// cost of a step where an optimizer does the same for each of many small tensors. For GEMMs with
/// one left operand, such as the projections of attention, it also keeps that operand in the cache.
/// It moves steps to bring those together. `can_merge` says which GEMMs the target can run so.
void merge_steps(Program& program, const std::function<bool(const Call&)>& can_merge);

}  // namespace braze::lowering
