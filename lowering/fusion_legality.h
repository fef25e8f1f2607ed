#pragma once

#include <optional>
#include <string>

#include "lowering/loop_ir.h"

namespace braze {

/// Why two kernels stay apart.
struct Refusal {
  std::string reason;
};

/// One kernel that runs the stages of `first` and then those of `second`, and gives the same
/// results. It shares as many outer loops as it can, which may be none.
std::variant<Kernel, Refusal> join(Kernel first, Kernel second, Program& program);

/// True if `offset`, written in a number system with a digit of `loop`'s extent at `stride`, has
/// the loop's variable as that digit. Accesses of which that is true meet only within an iteration.
bool is_digit(const Expr& offset, const Expr& stride, const Loop& loop);

/// The stride of `loop` in `offset`, if it is a size.
std::optional<Expr> digit_stride(const Expr& offset, const Loop& loop);

}  // namespace braze
