#pragma once

#include <string_view>

namespace braze {

/// The texts of prelude/prelude.h and emulator/emulated_hip.h, with their includes expanded.
std::string_view hip_prelude_source();
std::string_view emulated_hip_source();

}  // namespace braze
