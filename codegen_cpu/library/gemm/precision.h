#pragma once

#include <cstdint>

namespace braze::codegen_cpu {

/// The last three are those of `torch.set_float32_matmul_precision`. With them, AMX may take a
/// float32 operand as three, two or one term of bfloat16.
enum class MatmulPrecision : std::uint8_t { Ieee, Highest, High, Medium };

}  // namespace braze::codegen_cpu
