#pragma once

#include <string_view>

namespace braze::codegen_gpu {

/// The texts of prelude/prelude.h and driver/emulator/builtins.h, with their includes expanded.
std::string_view gpu_prelude_source();
std::string_view emulated_builtins_source();

}  // namespace braze::codegen_gpu
