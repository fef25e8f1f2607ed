#pragma once

#include <cstdint>

#include "lowering/ir/loop_ir.h"

namespace braze::api {

struct StepCost {
  std::int64_t flops = 0;
  std::int64_t bytes = 0;  ///< Read and written, each element once.
};

/// At the hinted sizes.
StepCost cost_of(const ProgramStep& step, const Program& program);

}  // namespace braze::api
