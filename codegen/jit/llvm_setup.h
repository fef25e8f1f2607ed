#pragma once

#include <llvm/Support/Error.h>

#include "support/error.h"

namespace braze::codegen {

/// Readies LLVM's x86 back end, once. Afterwards LLVM's fatal errors throw instead of exiting.
void set_up_llvm();

/// Throws an Error that starts with `failure`, unless all went well.
inline void check(llvm::Error error, std::string_view failure) {
  if (error) fail(ErrorKind::Internal, "{}: {}", failure, llvm::toString(std::move(error)));
}

template <class T>
T checked(llvm::Expected<T> result, std::string_view failure) {
  check(result.takeError(), failure);
  return std::move(*result);
}

}  // namespace braze::codegen
