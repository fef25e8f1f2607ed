#pragma once

#include <optional>
#include <string>

#include "lowering/ir/loop_ir.h"

namespace braze::lowering {

/// A broken rule of the loop IR, in a step or else in a buffer.
struct Violation {
  int step = -1;
  BufferId buffer = -1;
  std::string problem;
};

std::optional<Violation> find_violation(const Program& program);

/// Throws an Internal error if the program has a violation.
void verify(const Program& program);

}  // namespace braze::lowering
