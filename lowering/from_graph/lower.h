#pragma once

#include "lowering/ir/loop_ir.h"
#include "lowering/ir/tuning.h"

namespace braze::lowering {

/// Gives each stored node a buffer with a layout, and a Call or kernels that fill it. Buffers
/// start with the graph's inputs, then its outputs. With `inline_pointwise` off, each op of the
/// graph has a kernel of its own.
Program lower(const Graph& graph, bool inline_pointwise = true, const Tuning& tuning = {});

/// For a Cond, a While or a For, its subgraphs as graphs to compile. They take and give tensors
/// laid out as the call's are, so none is copied on the way in or out. Any other step has none.
std::vector<Graph> subgraphs_to_compile(const ProgramStep& step, const Program& program,
                                        const Tuning& tuning);

/// For an Attention that has_generated_score_mod(), a kernel that applies it in place. Its loops
/// are over the batch, the heads, the keys and the queries. The result's buffer stands for the
/// scores.
Kernel score_mod_kernel(const Call& call);

}  // namespace braze::lowering
