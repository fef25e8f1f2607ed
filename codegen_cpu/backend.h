#pragma once

#include <string>
#include <vector>

#include "codegen_cpu/kernel_loader.h"
#include "lowering/loop_ir.h"
#include "runtime/plan.h"

namespace braze {

/// How one step was made, for people. All empty for a host call.
struct StepNotes {
  std::string kind;
  std::string schedule;
  std::string source;
};

struct CpuCode {
  Plan plan;
  std::vector<StepNotes> notes;  ///< By step.
  LoadedKernels loaded;
};

/// Whether this call runs in a kernel that can apply an epilogue.
bool takes_epilogue(const Call& call);

/// Makes a runnable step of each of the program's. `names` has one for each; `cache` may be null.
CpuCode generate_for_cpu(const Program& program, std::span<const std::string> names, Isa isa,
                         const Store* cache);

}  // namespace braze
