#include "support/version.h"

#include <fmt/ranges.h>
#include <link.h>

#include <algorithm>
#include <cstring>
#include <span>

namespace braze {
namespace {

using Segments = std::span<const Elf64_Phdr>;

std::string build_id_in(Segments segments, Elf64_Addr base) {
  for (const Elf64_Phdr& segment : segments) {
    const auto* notes = reinterpret_cast<const unsigned char*>(base + segment.p_vaddr);
    const auto padded = [&](std::size_t at) {
      return (at + segment.p_align - 1) & -segment.p_align;
    };
    for (std::size_t at = 0; segment.p_type == PT_NOTE && at < segment.p_filesz;) {
      Elf64_Nhdr note;
      std::memcpy(&note, notes + at, sizeof note);
      at = padded(at + sizeof note + note.n_namesz);
      if (note.n_type == NT_GNU_BUILD_ID)
        return fmt::format("{:02x}", fmt::join(std::span(notes + at, note.n_descsz), ""));
      at = padded(at + note.n_descsz);
    }
  }
  return BRAZE_VERSION;
}

/// The loader is asked, as tools that make wheels move the headers and the notes.
std::string find_build_id() {
  const auto visit = [](dl_phdr_info* module, std::size_t /*size*/, void* found) {
    const Segments segments(module->dlpi_phdr, module->dlpi_phnum);
    const Elf64_Addr own = reinterpret_cast<Elf64_Addr>(&build_id_in) - module->dlpi_addr;
    const bool is_ours = std::ranges::any_of(segments, [&](const Elf64_Phdr& segment) {
      return segment.p_type == PT_LOAD && own - segment.p_vaddr < segment.p_memsz;
    });
    if (is_ours) *static_cast<std::string*>(found) = build_id_in(segments, module->dlpi_addr);
    return is_ours ? 1 : 0;
  };
  std::string found;
  dl_iterate_phdr(visit, &found);
  return found;
}

}  // namespace

std::string_view version() { return BRAZE_VERSION; }

const std::string& build_id() {
  static const std::string kId = find_build_id();
  return kId;
}

}  // namespace braze
