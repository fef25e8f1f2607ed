#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "api/compiler/compile.h"
#include "codegen/backend.h"
#include "lowering/ir/loop_ir.h"
#include "lowering/passes/passes.h"

namespace braze::api {

struct StepCost {
  std::int64_t flops = 0;
  std::int64_t bytes = 0;  ///< Read and written, each element once.
};

/// At the hinted sizes.
StepCost cost_of(const ProgramStep& step, const Program& program);

/// A name for each step, made of the user's ops in it: "add_gelu".
std::vector<std::string> step_names(const Program& program);
std::vector<KernelReport> kernel_reports(const Program& program, const Code& code);
std::vector<std::string> refusal_texts(const Graph& graph, std::span<const FusionRefusal> refusals);

}  // namespace braze::api
