#pragma once

#include <optional>
#include <string>

#include "lowering/ir/estimates.h"
#include "lowering/ir/loop_ir.h"
#include "lowering/ir/tuning.h"

// Whether two kernels may be fused, and whether that pays, are separate questions.

namespace braze::lowering {

/// Why two kernels stay apart.
struct Refusal {
  std::string reason;
};

/// One kernel that runs the stages of `first` and then those of `second`, and gives the same
/// results. It shares as many outer loops as it can, which may be none.
std::variant<Kernel, Refusal> join(Kernel first, Kernel second, Program& program);

/// Views a buffer as [outer, the loop's extent, stride]. True if the middle index of `offset` is
/// the loop's variable, so that each iteration touches a slice of its own. Two kernels may share a
/// loop if each iteration touches the same slice in both.
bool selects_slice(const Expr& offset, const Expr& stride, const Loop& loop);

/// The stride of `loop` in `offset`, if it is a size.
std::optional<Expr> slice_stride(const Expr& offset, const Loop& loop);

/// A quick test, before the work of joining them.
std::optional<Refusal> too_large_together(const Kernel& first, const Kernel& second);

/// Nothing if `joined` should be faster than `first` followed by `second`.
std::optional<Refusal> unprofitable(const Kernel& first, const Kernel& second, const Kernel& joined,
                                    const Estimates& estimates, const Tuning& tuning);

}  // namespace braze::lowering
