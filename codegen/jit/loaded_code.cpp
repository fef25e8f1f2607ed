#include "codegen/jit/loaded_code.h"

#include <dlfcn.h>
#include <llvm/ExecutionEngine/Orc/Core.h>
#include <llvm/ExecutionEngine/Orc/ExecutorProcessControl.h>
#include <llvm/ExecutionEngine/Orc/ObjectFileInterface.h>
#include <llvm/ExecutionEngine/Orc/ObjectLinkingLayer.h>

#include <list>
#include <string>
#include <vector>

#include "codegen/jit/code_names.h"
#include "codegen/jit/llvm_setup.h"
#include "support/error.h"

namespace braze::codegen {
namespace {

namespace orc = llvm::orc;

constexpr std::string_view kCannotLoad = "cannot load code";

/// Finds a function of the C library or the compiler's runtime, even if the host loaded those
/// libraries privately, as Python does.
void* find_runtime_symbol(const std::string& name) {
  static const std::array libraries = {dlopen("libm.so.6", RTLD_LAZY),
                                       dlopen("libgcc_s.so.1", RTLD_LAZY)};
  for (void* library : libraries) {
    if (void* address = library == nullptr ? nullptr : dlsym(library, name.c_str())) return address;
  }
  return nullptr;
}

class RuntimeSymbols : public orc::DefinitionGenerator {
 public:
  llvm::Error tryToGenerate(orc::LookupState& /*state*/, orc::LookupKind /*kind*/,
                            orc::JITDylib& dylib, orc::JITDylibLookupFlags /*flags*/,
                            const orc::SymbolLookupSet& wanted) override {
    orc::SymbolMap found;
    for (const auto& [name, flags] : wanted) {
      if (void* address = find_runtime_symbol((*name).str())) {
        found[name] = {orc::ExecutorAddr::fromPtr(address), llvm::JITSymbolFlags::Exported};
      }
    }
    if (found.empty()) return llvm::Error::success();
    return dylib.define(orc::absoluteSymbols(std::move(found)));
  }
};

/// Notes where the linker puts executable sections.
class CodeFinder : public orc::ObjectLinkingLayer::Plugin {
 public:
  std::vector<orc::ExecutorAddrRange> ranges;

  void modifyPassConfig(orc::MaterializationResponsibility& /*owner*/,
                        llvm::jitlink::LinkGraph& /*graph*/,
                        llvm::jitlink::PassConfiguration& passes) override {
    passes.PostFixupPasses.emplace_back([this](llvm::jitlink::LinkGraph& graph) {
      for (const llvm::jitlink::Section& section : graph.sections()) {
        const llvm::jitlink::SectionRange range(section);
        const bool runs = (llvm::to_underlying(section.getMemProt()) &
                           llvm::to_underlying(orc::MemProt::Exec)) != 0;
        if (runs && !range.empty()) ranges.push_back(range.getRange());
      }
      return llvm::Error::success();
    });
  }
  llvm::Error notifyFailed(orc::MaterializationResponsibility& /*owner*/) override {
    return llvm::Error::success();
  }
  llvm::Error notifyRemovingResources(orc::JITDylib& /*dylib*/, orc::ResourceKey /*key*/) override {
    return llvm::Error::success();
  }
  void notifyTransferringResources(orc::JITDylib& /*dylib*/, orc::ResourceKey /*to*/,
                                   orc::ResourceKey /*from*/) override {}
};

/// Links on the calling thread: a pool's threads would be missing in a forked child.
std::unique_ptr<orc::ExecutorProcessControl> this_process() {
  return checked(orc::SelfExecutorProcessControl::Create(
                     nullptr, std::make_unique<orc::InPlaceTaskDispatcher>()),
                 kCannotLoad);
}

}  // namespace

/// A session for each object: objects then share no names, no memory and no lock.
struct LoadedCode::Library {
  std::string link_errors;
  orc::ExecutionSession session{this_process()};
  orc::ObjectLinkingLayer linker{session};
  llvm::StringMap<void*> addresses;
  std::list<CodeName> names;

  ~Library() {
    names.clear();
    llvm::consumeError(session.endSession());
  }

  void link(std::string_view object, std::string_view code_name) {
    const auto finder = std::make_shared<CodeFinder>();
    linker.addPlugin(finder);
    session.setErrorReporter(
        [this](llvm::Error error) { link_errors += llvm::toString(std::move(error)); });
    orc::JITDylib& dylib = session.createBareJITDylib("code");
    dylib.addGenerator(std::make_unique<RuntimeSymbols>());

    auto buffer = llvm::MemoryBuffer::getMemBufferCopy(object, "kernel.o");
    auto interface =
        checked(orc::getObjectFileInterface(session, buffer->getMemBufferRef()), kCannotLoad);
    orc::SymbolLookupSet defined;
    for (const auto& [name, flags] : interface.SymbolFlags) {
      if (!flags.hasMaterializationSideEffectsOnly()) defined.add(name);
    }
    check(linker.add(dylib, std::move(buffer), std::move(interface)), kCannotLoad);

    auto symbols = session.lookup({{&dylib, orc::JITDylibLookupFlags::MatchAllSymbols}}, defined);
    if (!symbols) {
      const std::string summary = llvm::toString(symbols.takeError());
      fail(ErrorKind::Internal, "{}: {}", kCannotLoad, link_errors.empty() ? summary : link_errors);
    }
    for (const auto& [name, symbol] : *symbols)
      addresses[*name] = symbol.getAddress().toPtr<void*>();
    for (const orc::ExecutorAddrRange& range : finder->ranges)
      names.emplace_back(code_name, range.Start.getValue(), range.size());
  }
};

LoadedCode::LoadedCode(std::string_view object, std::string_view name) {
  set_up_llvm();
  library_ = std::make_unique<Library>();
  library_->link(object, name);
}

LoadedCode::~LoadedCode() = default;

void* LoadedCode::symbol(std::string_view name) const {
  void* address = library_->addresses.lookup(name);
  ensure(address != nullptr, "the loaded code defines no symbol {:?}", name);
  return address;
}

}  // namespace braze::codegen
