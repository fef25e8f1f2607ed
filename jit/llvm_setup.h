#pragma once

namespace braze {

/// Readies LLVM's x86 back end, once. Afterwards LLVM's fatal errors throw instead of exiting.
void set_up_llvm();

}  // namespace braze
