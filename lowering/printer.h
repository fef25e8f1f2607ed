#pragma once

#include <string>

#include "lowering/loop_ir.h"

namespace braze {

/// All that defines an instruction, so equal texts mean equal instructions.
std::string to_string(const Instr& instr);
std::string to_string(const ProgramStep& step);
std::string to_string(const Program& program);

}  // namespace braze
