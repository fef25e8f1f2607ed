#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "codegen/jit/isa.h"

namespace braze::codegen {

/// Text that is parsed once, and then precedes many sources for the same level.
struct Header {
  std::string text;
  std::string parsed;
};

Header precompile_header(std::string_view text, Isa isa);

/// Compiles C++20 to the bytes of an ELF object, with Clang in this process. Thread-safe.
///
/// The source can include no file. Floating-point arithmetic stays as written, signed overflow
/// wraps, and loops are vectorized or unrolled only where the source asks. An invalid source throws
/// an Error with Clang's diagnostics.
std::string compile_to_object(std::string_view source, Isa isa, const Header* header = nullptr);

/// The release of Clang.
std::string compiler_version();

/// Everything but the source that decides what compile_to_object returns.
std::string compiler_fingerprint(Isa isa);

/// The assembly of each function of an ELF object for x86-64 or an AMD GPU, by name. `processor` is
/// LLVM's name for it, such as "gfx942".
std::map<std::string, std::string> disassemble(std::string_view object,
                                               const std::string& processor);

/// The contents of the object's first note of this type. Throws if it has none.
std::string elf_note(std::string_view object, std::uint32_t type);

}  // namespace braze::codegen
