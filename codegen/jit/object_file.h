#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

namespace braze::codegen {

/// The assembly of each function of an ELF object for x86-64 or an AMD GPU, by name. `processor` is
/// LLVM's name for it, such as "gfx942".
std::map<std::string, std::string> disassemble(std::string_view object,
                                               const std::string& processor);

/// The contents of the object's first note of this type. Throws if it has none.
std::string elf_note(std::string_view object, std::uint32_t type);

}  // namespace braze::codegen
