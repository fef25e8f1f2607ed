#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace braze {

struct Target {
  enum class Kind : std::uint8_t { Auto, Cpu, Hip, Emulator };

  Kind kind = Kind::Auto;
  std::string architecture = {};  ///< Empty for the GPU's own, or the emulator's default.
};

/// Reads "auto", "cpu", "hip" or "hip-emu"; the last two may be followed by ":gfxNNN".
Target parse_target(std::string_view text);
std::string to_string(const Target& target);

}  // namespace braze
