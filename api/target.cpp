#include "api/target.h"

#include <algorithm>
#include <array>

#include "codegen_gpu/architecture.h"
#include "support/error.h"

namespace braze {
namespace {

constexpr std::array<std::string_view, 4> kKinds = {"auto", "cpu", "hip", "hip-emu"};

}  // namespace

Target parse_target(std::string_view text) {
  const std::string_view word = text.substr(0, text.find(':'));
  const auto found = std::ranges::find(kKinds, word);
  if (found == kKinds.end() || (word != text && !word.starts_with("hip"))) {
    fail(ErrorKind::InvalidArgument, "{:?} is not auto, cpu, hip[:gfxNNN] or hip-emu[:gfxNNN]",
         text);
  }
  return {static_cast<Target::Kind>(found - kKinds.begin()),
          word == text ? "" : parse_architecture(text.substr(word.size() + 1)).id};
}

std::string to_string(const Target& target) {
  return fmt::format("{}{}{}", kKinds.at(static_cast<std::size_t>(target.kind)),
                     target.architecture.empty() ? "" : ":", target.architecture);
}

}  // namespace braze
