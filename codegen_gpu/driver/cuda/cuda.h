#pragma once

#include "codegen_gpu/driver/card.h"

namespace braze::codegen_gpu::cuda {

/// `id` is such as "sm_90" or "sm90". Before sm_80, the kernels are the portable ones.
Architecture architecture_named(std::string_view id);
/// libcuda, which the first call loads.
const CardApi& api();

/// The cubin of each kernel of a compiled program.
std::vector<std::string> cubins_in(std::string_view object);

}  // namespace braze::codegen_gpu::cuda
