#pragma once

#include "codegen_gpu/driver/card.h"
#include "codegen_gpu/driver/shared_library.h"

namespace braze::codegen_gpu::hip {

LibrarySearch rocm_search();
/// A processor that is not listed gets the portable kernels.
Architecture architecture_named(std::string_view id);
/// libamdhip64, which the first call loads.
const CardApi& api();

}  // namespace braze::codegen_gpu::hip
