#pragma once

#include <optional>
#include <string>

#include "lowering/loop_ir.h"

namespace braze {

/// A broken rule of the loop IR, in a step or else in a buffer.
struct Flaw {
  int step = -1;
  BufferId buffer = -1;
  std::string problem;
};

std::optional<Flaw> find_flaw(const Program& program);

/// Throws an Internal error if the program has a flaw.
void verify(const Program& program);

}  // namespace braze
