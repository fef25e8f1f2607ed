#include "support/version.h"

#include <fmt/ranges.h>
#include <link.h>

#include <cstring>
#include <span>

// The linker defines it.
extern "C" const unsigned char
    __ehdr_start[];  // NOLINT(*-c-arrays,*-reserved-identifier,*-identifier-naming)

namespace braze {
namespace {

std::string find_build_id() {
  const unsigned char* base = __ehdr_start;
  const auto& header = *reinterpret_cast<const Elf64_Ehdr*>(base);
  const std::span segments(reinterpret_cast<const Elf64_Phdr*>(base + header.e_phoff),
                           header.e_phnum);
  for (const Elf64_Phdr& segment : segments) {
    const auto padded = [&](std::size_t at) {
      return (at + segment.p_align - 1) & -segment.p_align;
    };
    for (std::size_t at = 0; segment.p_type == PT_NOTE && at < segment.p_filesz;) {
      Elf64_Nhdr note;
      std::memcpy(&note, base + segment.p_offset + at, sizeof note);
      at = padded(at + sizeof note + note.n_namesz);
      if (note.n_type == NT_GNU_BUILD_ID) {
        const std::span bytes(base + segment.p_offset + at, note.n_descsz);
        return fmt::format("{:02x}", fmt::join(bytes, ""));
      }
      at = padded(at + note.n_descsz);
    }
  }
  return BRAZE_VERSION;
}

}  // namespace

std::string_view version() { return BRAZE_VERSION; }

const std::string& build_id() {
  static const std::string kId = find_build_id();
  return kId;
}

}  // namespace braze
