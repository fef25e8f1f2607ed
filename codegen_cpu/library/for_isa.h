#pragma once

#include "codegen/jit/isa.h"

namespace braze::codegen_cpu {

/// The one of a template's three builds that is for `isa`.
template <class Kernel>
Kernel for_isa(Isa isa, const Kernel& sse42, const Kernel& avx2, const Kernel& avx512) {
  if (isa == Isa::Avx512) return avx512;
  return isa == Isa::Avx2 ? avx2 : sse42;
}

}  // namespace braze::codegen_cpu
