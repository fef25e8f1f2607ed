#pragma once

#include <string_view>

#include "lowering/ir/loop_ir.h"

namespace braze::lowering {

/// The inverse of to_string(program). The program is verified. Malformed text is
/// an InvalidArgument error that names the line.
Program parse_program(std::string_view text);

}  // namespace braze::lowering
