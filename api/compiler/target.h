#pragma once

#include <string>
#include <string_view>

#include "codegen_gpu/driver/driver.h"

namespace braze::api {

struct Target {
  bool is_auto = true;
  const codegen_gpu::Driver* driver = nullptr;  ///< Null for the CPU, and for "auto".
  std::string architecture = {};  ///< Empty for the GPU's own, or the emulator's default.
};

/// Reads "auto", "cpu", or a driver's name, which may be followed by a colon and an architecture.
Target parse_target(std::string_view text);
std::string to_string(const Target& target);

}  // namespace braze::api
