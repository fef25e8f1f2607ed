#pragma once

#include <string_view>

namespace braze::codegen_cpu {

/// The text that precedes every kernel: prelude/prelude.h with its includes expanded.
std::string_view prelude_source();

}  // namespace braze::codegen_cpu
