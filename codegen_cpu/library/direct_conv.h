#pragma once

#include <memory>

#include "codegen_cpu/library/operand.h"

namespace braze::codegen_cpu {

/// conv_step as plain loops. It is slow, but takes the settings that oneDNN refuses, such as an
/// output padding as large as the stride.
std::unique_ptr<const BoundStep> bind_direct_conv(Operand image, Operand weight, Operand out,
                                                  node::Conv settings);

}  // namespace braze::codegen_cpu
