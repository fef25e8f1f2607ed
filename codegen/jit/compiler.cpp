#include "codegen/jit/compiler.h"

#include <clang/Basic/Diagnostic.h>
#include <clang/Basic/Version.h>
#include <clang/CodeGen/CodeGenAction.h>
#include <clang/Frontend/CompilerInstance.h>
#include <clang/Frontend/TextDiagnosticPrinter.h>
#include <clang/Serialization/ASTWriter.h>
#include <fmt/ranges.h>
#include <llvm/Support/VirtualFileSystem.h>

#include <memory>
#include <vector>

#include "codegen/jit/llvm_setup.h"
#include "support/error.h"

namespace braze::codegen {
namespace {

constexpr const char* kSourcePath = "/kernel.cpp";
constexpr const char* kHeaderPath = "/prelude.h";
constexpr const char* kParsedHeaderPath = "/prelude.pch";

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
      "-x", "c++"};
  // clang-format on
  if (isa == Isa::Avx512) arguments.push_back("-mprefer-vector-width=512");
  return arguments;
}

class ParseHeader final : public clang::ASTFrontendAction {
 public:
  std::shared_ptr<clang::PCHBuffer> result = std::make_shared<clang::PCHBuffer>();

 private:
  std::unique_ptr<clang::ASTConsumer> CreateASTConsumer(clang::CompilerInstance& clang,
                                                        llvm::StringRef /*file*/) override {
    clang.getLangOpts().CompilingPCH = true;
    clang.getLangOpts().PCHInstantiateTemplates = true;
    return std::make_unique<clang::PCHGenerator>(
        clang.getPreprocessor(), clang.getModuleCache(), kParsedHeaderPath, "", result,
        llvm::ArrayRef<std::shared_ptr<clang::ModuleFileExtension>>());
  }
  clang::TranslationUnitKind getTranslationUnitKind() override { return clang::TU_Prefix; }
};

/// Owns all that Clang points into while it runs an Action. It sees only the files given to it.
template <class Action>
class Compilation {
 public:
  /// A fatal error in LLVM leaves a compilation unsafe to destroy, so an exception leaks it.
  static std::unique_ptr<Compilation> of(const char* path, std::string_view source, Isa isa,
                                         const Header* header) {
    set_up_llvm();
    auto* running = new Compilation;
    const bool succeeded = running->run(path, source, isa, header);
    std::unique_ptr<Compilation> finished(running);
    ensure(succeeded, "generated code does not compile:\n{}", finished->diagnostics_);
    return finished;
  }

  [[nodiscard]] std::string output() const { return std::string(output_); }
  [[nodiscard]] const Action& action() const { return action_; }

 private:
  bool run(const char* path, std::string_view source, Isa isa, const Header* header) {
    const auto report_to_text = [&] {
      clang_.createDiagnostics(
          new clang::TextDiagnosticPrinter(diagnostics_stream_, &clang_.getDiagnosticOpts()));
    };
    auto files = llvm::makeIntrusiveRefCnt<llvm::vfs::InMemoryFileSystem>();
    files->addFile(path, 0, llvm::MemoryBuffer::getMemBufferCopy(source, path));
    std::vector<const char*> all_arguments = arguments(isa);
    all_arguments.push_back(path);
    if (header != nullptr) {
      files->addFile(kHeaderPath, 0, llvm::MemoryBuffer::getMemBuffer(header->text));
      files->addFile(kParsedHeaderPath, 0, llvm::MemoryBuffer::getMemBuffer(header->parsed));
      all_arguments.insert(all_arguments.end(),
                           {"-include-pch", kParsedHeaderPath, "-fno-validate-pch"});
    }
    report_to_text();
    if (!clang::CompilerInvocation::CreateFromArgs(clang_.getInvocation(), all_arguments,
                                                   clang_.getDiagnostics())) {
      return false;
    }
    report_to_text();  // Again, now with the diagnostic options among the arguments.
    clang_.setVerboseOutputStream(std::make_unique<llvm::raw_null_ostream>());
    clang_.createFileManager(files);
    clang_.setOutputStream(std::make_unique<llvm::raw_svector_ostream>(output_));
    return clang_.ExecuteAction(action_);
  }

  std::string diagnostics_;
  llvm::raw_string_ostream diagnostics_stream_{diagnostics_};
  llvm::SmallString<0> output_;
  clang::CompilerInstance clang_;
  Action action_;
};

}  // namespace

Header precompile_header(std::string_view text, Isa isa) {
  const auto finished = Compilation<ParseHeader>::of(kHeaderPath, text, isa, nullptr);
  const llvm::SmallVector<char, 0>& parsed = finished->action().result->Data;
  return {std::string(text), {parsed.begin(), parsed.end()}};
}

std::string compile_to_object(std::string_view source, Isa isa, const Header* header) {
  return Compilation<clang::EmitObjAction>::of(kSourcePath, source, isa, header)->output();
}

std::string compiler_version() { return "Clang " CLANG_VERSION_STRING; }

std::string compiler_fingerprint(Isa isa) {
  return fmt::format("{} {}", clang::getClangFullVersion(), fmt::join(arguments(isa), " "));
}

}  // namespace braze::codegen
