#include "codegen/jit/llvm_setup.h"

#include <llvm/Support/ErrorHandling.h>
#include <llvm/Support/TargetSelect.h>

#include <mutex>

#include "support/error.h"

namespace braze::codegen {

void set_up_llvm() {
  static std::once_flag once;
  std::call_once(once, [] {
    llvm::InitializeNativeTarget();
    llvm::InitializeNativeTargetAsmPrinter();
    llvm::InitializeNativeTargetAsmParser();
    // LLVM has no cleanup code for exceptions, so these leak what it was working on.
    llvm::install_fatal_error_handler([](void*, const char* reason, bool) {
      fail(ErrorKind::Internal, "LLVM failed: {}", reason);
    });
    llvm::install_bad_alloc_error_handler([](void*, const char*, bool) { throw std::bad_alloc(); });
  });
}

}  // namespace braze::codegen
