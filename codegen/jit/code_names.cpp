#include "codegen/jit/code_names.h"

#include <elf.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdlib>
#include <string>

#include "support/fork_safe_mutex.h"
#include "support/log.h"
#include "support/text.h"

// gdb's JIT interface: it finds these two by name, and stops in the function to read the list.
// NOLINTBEGIN(*-reserved-identifier,*-identifier-naming)
extern "C" {

struct DebugEntry {
  DebugEntry* next = nullptr;
  DebugEntry* previous = nullptr;
  const char* object = nullptr;
  std::uint64_t size = 0;
};

struct DebugList {
  enum : std::uint8_t { kAdded = 1, kRemoved = 2 };

  std::uint32_t version = 1;
  std::uint32_t action = 0;
  DebugEntry* changed = nullptr;
  DebugEntry* first = nullptr;
};

// Protected, so that another LLVM in the process keeps a list of its own.
[[gnu::visibility("protected")]] constinit DebugList __jit_debug_descriptor;
[[gnu::visibility("protected"), gnu::noinline]] void __jit_debug_register_code() {
  asm volatile("" ::: "memory");
}
}
// NOLINTEND(*-reserved-identifier,*-identifier-naming)

namespace braze::codegen {
namespace {

/// perf sets this variable for the command that it records.
std::atomic<bool> writes_perf_map = std::getenv("PERF_BUILDID_DIR") != nullptr;

/// An ELF object with one function and none of its bytes.
std::string symbol_file(const std::string& name, std::uint64_t address, std::uint64_t size) {
  using namespace std::string_literals;
  enum Section : std::uint8_t { kText = 1, kSymbols, kStrings, kCount };
  struct Image {
    Elf64_Ehdr header;
    std::array<Elf64_Shdr, kCount> sections;
    std::array<Elf64_Sym, 2> symbols;
  } image{};
  const std::string strings = "\0.text\0.symtab\0.strtab\0"s + name + '\0';
  const auto at = [&](std::string_view text) {
    return static_cast<Elf64_Word>(strings.find(text));
  };

  image.header = {{ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
                  ET_REL,
                  EM_X86_64,
                  EV_CURRENT,
                  0,
                  0,
                  offsetof(Image, sections),
                  0,
                  sizeof(Elf64_Ehdr),
                  0,
                  0,
                  sizeof(Elf64_Shdr),
                  kCount,
                  kStrings};
  image.sections[kText] = {
      at(".text"), SHT_NOBITS, SHF_ALLOC | SHF_EXECINSTR, address, 0, size, 0, 0, 1, 0};
  image.sections[kSymbols] = {at(".symtab"),
                              SHT_SYMTAB,
                              0,
                              0,
                              offsetof(Image, symbols),
                              sizeof image.symbols,
                              kStrings,
                              1,
                              alignof(Elf64_Sym),
                              sizeof(Elf64_Sym)};
  image.sections[kStrings] = {at(".strtab"),  SHT_STRTAB, 0, 0, sizeof image,
                              strings.size(), 0,          0, 1, 0};
  image.symbols[1] = {static_cast<Elf64_Word>(strings.size() - name.size() - 1),
                      ELF64_ST_INFO(STB_GLOBAL, STT_FUNC),
                      0,
                      kText,
                      0,
                      size};
  return std::string(reinterpret_cast<const char*>(&image), sizeof image) + strings;
}

void tell_debugger(DebugEntry& entry, std::uint32_t action) {
  const std::scoped_lock lock(fork_safe_mutex<DebugList>());
  DebugList& list = __jit_debug_descriptor;
  const bool adds = action == DebugList::kAdded;
  if (adds) entry.next = list.first;
  (entry.previous != nullptr ? entry.previous->next : list.first) = adds ? &entry : entry.next;
  if (entry.next != nullptr) entry.next->previous = adds ? &entry : entry.previous;
  list.action = action;
  list.changed = &entry;
  __jit_debug_register_code();
}

/// perf looks only there, where another user could have put something first.
void tell_perf(const std::string& line) {
  const std::string path = fmt::format("/tmp/perf-{}.map", getpid());
  const int file =
      open(path.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK,
           S_IRUSR | S_IWUSR);
  struct stat status{};
  if (fstat(file, &status) != 0 || status.st_uid != geteuid() || status.st_nlink != 1 ||
      write(file, line.data(), line.size()) < 0) {
    log_info("jit", "cannot write {}", path);
  }
  if (file >= 0) close(file);
}

}  // namespace

struct CodeName::Registration {
  std::string object;
  DebugEntry entry{.object = object.data(), .size = object.size()};
};

CodeName::CodeName(std::string_view name, std::uint64_t address, std::uint64_t size) {
  const std::string symbol = printable(fmt::format("braze_{}", name));
  registration_ = std::make_unique<Registration>(symbol_file(symbol, address, size));
  tell_debugger(registration_->entry, DebugList::kAdded);
  if (writes_perf_map) tell_perf(fmt::format("{:x} {:x} {}\n", address, size, symbol));
}

CodeName::~CodeName() { tell_debugger(registration_->entry, DebugList::kRemoved); }

void start_perf_map() { writes_perf_map = true; }

}  // namespace braze::codegen
