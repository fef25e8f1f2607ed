#pragma once

#include <string>
#include <vector>

#include "api/compiler/compile.h"
#include "codegen/backend.h"
#include "lowering/passes/fusion.h"

namespace braze::api {

/// A name for each step, made of the user's ops in it: "add_gelu".
std::vector<std::string> step_names(const Program& program);
std::vector<KernelReport> kernel_reports(const Program& program, const Code& code);
std::vector<std::string> refusal_texts(const Graph& graph, std::span<const FusionRefusal> refusals);

}  // namespace braze::api
