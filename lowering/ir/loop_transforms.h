#pragma once

#include "lowering/ir/loop_ir.h"

namespace braze::lowering {

void substitute(Stage& stage, const Expr& variable, const Expr& value);
void substitute(Kernel& kernel, const Expr& variable, const Expr& value);

/// Splits a loop of the kernel in two, the inner with `inner` iterations. False, with nothing
/// changed, unless that divides the loop's extent and leaves both with more than one iteration.
bool split_loop(Kernel& kernel, const Expr& variable, const Expr& inner, Program& program);

/// Splits loops to take divisions out of the indices, then joins those that walk memory as one.
void normalize_loops(Kernel& kernel, Program& program);

/// Moves an outer loop into each stage, as its outermost.
void push_loop_inward(Kernel& kernel, const Expr& variable);

/// Makes the loops of a kernel's only stage its outermost, and so parallel.
void hoist_loops(Kernel& kernel);

}  // namespace braze::lowering
