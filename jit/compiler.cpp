#include "jit/compiler.h"

#include <clang/Basic/Diagnostic.h>
#include <clang/Basic/Version.h>
#include <clang/CodeGen/CodeGenAction.h>
#include <clang/Frontend/CompilerInstance.h>
#include <clang/Frontend/TextDiagnosticPrinter.h>
#include <fmt/ranges.h>
#include <llvm/Support/VirtualFileSystem.h>

#include <memory>
#include <vector>

#include "jit/llvm_setup.h"
#include "support/error.h"

namespace braze {
namespace {

constexpr const char* kSourcePath = "/kernel.cpp";

/// Arguments of Clang's front end (`clang -cc1`). Unlike the driver, it vectorizes only on request.
std::vector<const char*> arguments(Isa isa) {
  constexpr std::array kProcessors = {"x86-64-v2", "x86-64-v3", "x86-64-v4"};
  // clang-format off
  std::vector<const char*> arguments = {
      "-triple", "x86_64-unknown-linux-gnu",
      "-target-cpu", kProcessors.at(static_cast<std::size_t>(isa)),
      "-mrelocation-model", "pic", "-pic-level", "2",
      "-emit-obj", "-O2", "-fno-unroll-loops", "-mframe-pointer=none",
      "-std=c++20", "-fgnuc-version=4.2.1", "-fno-rtti", "-fno-threadsafe-statics",
      "-ffp-contract=off", "-fwrapv", "-relaxed-aliasing",
      "-nostdsysteminc", "-nostdinc++", "-nobuiltininc",
      "-discard-value-names", "-disable-llvm-verifier",
      "-w", "-ferror-limit", "5", "-fbracket-depth", "2048",
      "-x", "c++", kSourcePath};
  // clang-format on
  if (isa == Isa::Avx512) arguments.push_back("-mprefer-vector-width=512");
  return arguments;
}

/// A file system that holds the source and nothing else.
llvm::IntrusiveRefCntPtr<llvm::vfs::FileSystem> only_file(std::string_view source) {
  auto files = llvm::makeIntrusiveRefCnt<llvm::vfs::InMemoryFileSystem>();
  files->addFile(kSourcePath, 0, llvm::MemoryBuffer::getMemBufferCopy(source, kSourcePath));
  return files;
}

/// Owns all that Clang points into while it compiles.
struct Compilation {
  std::string diagnostics;
  llvm::raw_string_ostream diagnostics_stream{diagnostics};
  llvm::SmallString<0> object;
  clang::CompilerInstance clang;
  clang::EmitObjAction action;
};

bool run(Compilation& compilation, std::string_view source, Isa isa) {
  clang::CompilerInstance& clang = compilation.clang;
  const auto report_to_text = [&] {
    clang.createDiagnostics(new clang::TextDiagnosticPrinter(compilation.diagnostics_stream,
                                                             &clang.getDiagnosticOpts()));
  };
  report_to_text();
  if (!clang::CompilerInvocation::CreateFromArgs(clang.getInvocation(), arguments(isa),
                                                 clang.getDiagnostics())) {
    return false;
  }
  report_to_text();  // Again, now with the diagnostic options among the arguments.
  clang.setVerboseOutputStream(std::make_unique<llvm::raw_null_ostream>());
  clang.createFileManager(only_file(source));
  clang.setOutputStream(std::make_unique<llvm::raw_svector_ostream>(compilation.object));
  return clang.ExecuteAction(compilation.action);
}

}  // namespace

std::string compile_to_object(std::string_view source, Isa isa) {
  set_up_llvm();
  // A fatal error in LLVM leaves the compilation unsafe to destroy, so an exception leaks it.
  auto* running = new Compilation;
  const bool succeeded = run(*running, source, isa);
  const std::unique_ptr<Compilation> finished(running);
  ensure(succeeded, "generated code does not compile:\n{}", finished->diagnostics);
  return std::string(finished->object);
}

std::string compiler_version() { return "Clang " CLANG_VERSION_STRING; }

std::string compiler_fingerprint(Isa isa) {
  return fmt::format("{} {}", clang::getClangFullVersion(), fmt::join(arguments(isa), " "));
}

}  // namespace braze
