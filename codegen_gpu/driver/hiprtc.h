#pragma once

#include <string>

#include "codegen_gpu/architecture.h"

namespace braze {

/// Compiles a HIP program to a code object. It needs no GPU.
std::string compile_with_hiprtc(const std::string& source, const Architecture& architecture);

/// Everything but the source that decides what compile_with_hiprtc returns.
std::string hiprtc_fingerprint(const Architecture& architecture);

/// The library's file.
std::string hiprtc_path();

}  // namespace braze
