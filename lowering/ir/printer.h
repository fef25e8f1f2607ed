#pragma once

#include <array>
#include <string>
#include <string_view>

#include "lowering/ir/loop_ir.h"

namespace braze::lowering {

inline constexpr std::array<std::string_view, 3> kLoopKindNames = {"parallel", "reduce", "serial"};
inline constexpr std::array<std::string_view, 6> kBufferKindNames = {
    "input", "output", "host_result", "temporary", "local", "frozen"};

/// All that defines an instruction, so equal texts mean equal instructions.
std::string to_string(const Instr& instr);
std::string to_string(const ProgramStep& step);
std::string to_string(const Program& program);

}  // namespace braze::lowering
