#pragma once

#include <string>
#include <vector>

#include "codegen_cpu/kernel_loader.h"
#include "codegen_cpu/product_selector.h"
#include "lowering/loop_ir.h"
#include "runtime/plan.h"

namespace braze {

/// How one step was made, for people. `kind` is empty for a host call and for a frozen step.
struct StepNotes {
  std::string kind;
  std::string schedule;
  std::string source;
  int position = 0;  ///< Among the plan's steps. Sibling products share one.
};

struct CpuCode {
  Plan plan;
  std::vector<StepNotes> notes;  ///< By step of the program.
  LoadedKernels loaded;
};

class CpuBackend {
 public:
  /// `cache` may be null.
  CpuBackend(Isa isa, bool autotune, const Store* cache)
      : isa_(isa), cache_(cache), selector_(isa, autotune, cache) {}

  /// Whether this call runs in a kernel that can apply an epilogue.
  bool takes_epilogue(const Call& call, const Program& program);

  /// Makes runnable steps of the program's. `names` has one for each.
  CpuCode generate(const Program& program, std::span<const std::string> names);

 private:
  Isa isa_;
  const Store* cache_;
  ProductSelector selector_;
};

}  // namespace braze
