#include <llvm-c/Disassembler.h>
#include <llvm-c/Target.h>
#include <llvm/Object/ELFObjectFile.h>

#include <array>
#include <memory>
#include <mutex>

#include "codegen/jit/compiler.h"
#include "codegen/jit/llvm_setup.h"

namespace braze::codegen {
namespace {

using Object = llvm::object::ELF64LEObjectFile;

Object read_object(std::string_view bytes) {
  return checked(Object::create(llvm::MemoryBufferRef(bytes, "object")), "cannot read an object");
}

std::shared_ptr<void> disassembler(bool for_gpu, const std::string& processor) {
  set_up_llvm();
  static std::once_flag once;
  std::call_once(once, [] {
    LLVMInitializeNativeDisassembler();
    LLVMInitializeAMDGPUTargetInfo();
    LLVMInitializeAMDGPUTargetMC();
    LLVMInitializeAMDGPUDisassembler();
  });
  void* context = LLVMCreateDisasmCPU(for_gpu ? "amdgcn-amd-amdhsa" : "x86_64-unknown-linux-gnu",
                                      processor.c_str(), nullptr, 0, nullptr, nullptr);
  ensure(context != nullptr, "cannot disassemble code for {}", processor);
  return {context, LLVMDisasmDispose};
}

}  // namespace

std::map<std::string, std::string> disassemble(std::string_view object,
                                               const std::string& processor) {
  const Object file = read_object(object);
  const auto context = disassembler(file.getArch() == llvm::Triple::amdgcn, processor);
  const auto read = [](auto result) { return checked(std::move(result), "cannot read a symbol"); };
  std::map<std::string, std::string> functions;
  for (const llvm::object::ELFSymbolRef symbol : file.symbols()) {
    if (symbol.getELFType() != llvm::ELF::STT_FUNC || symbol.getSize() == 0) continue;
    const auto section = read(symbol.getSection());
    std::string code(
        read(section->getContents())
            .substr(read(symbol.getAddress()) - section->getAddress(), symbol.getSize()));
    std::string& text = functions[read(symbol.getName()).str()];
    for (std::size_t at = 0, length = 0; at < code.size(); at += length) {
      std::array<char, 256> line{};
      length = LLVMDisasmInstruction(context.get(), reinterpret_cast<std::uint8_t*>(&code[at]),
                                     code.size() - at, at, line.data(), line.size());
      ensure(length > 0, "cannot disassemble byte {} of a function", at);
      text += fmt::format("{:6x}:{}\n", at, line.data());
    }
  }
  return functions;
}

std::string elf_note(std::string_view object, std::uint32_t type) {
  const Object file = read_object(object);
  const auto sections = checked(file.getELFFile().sections(), "cannot read the sections");
  for (const auto& section : sections) {
    if (section.sh_type != llvm::ELF::SHT_NOTE) continue;
    std::optional<std::string> contents;
    llvm::Error error = llvm::Error::success();
    for (const auto& note : file.getELFFile().notes(section, error)) {
      if (!contents && note.getType() == type)
        contents = note.getDescAsStringRef(section.sh_addralign);
    }
    check(std::move(error), "cannot read a note");
    if (contents) return *contents;
  }
  fail(ErrorKind::Internal, "the object has no note of type {}", type);
}

}  // namespace braze::codegen
