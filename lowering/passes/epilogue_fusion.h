#pragma once

#include <functional>

#include "lowering/ir/loop_ir.h"

namespace braze::lowering {

/// Makes a pointwise kernel the epilogue of the Matmul or Conv whose result only it reads, so that
/// the result never reaches memory. `takes_epilogue` says for which calls the target can do that.
void fuse_epilogues(Program& program, const std::function<bool(const Call&)>& takes_epilogue);

/// A Matmul's or Conv's result is a row-major matrix in memory, with this many columns.
const Expr& columns_of(const Call& call);

}  // namespace braze::lowering
