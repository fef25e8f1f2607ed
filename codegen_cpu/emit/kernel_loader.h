#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "cache/code_store.h"
#include "codegen/backend.h"
#include "codegen/jit/isa.h"
#include "codegen/jit/loaded_code.h"

namespace braze::codegen_cpu {

/// The text that precedes every kernel: prelude/prelude.h with its includes expanded.
std::string_view prelude_source();

struct KernelSource {
  std::string description;  ///< For logs and the cache's listing.
  std::string text;         ///< The C++ that follows the prelude.
  /// More for the listing. It is called only if the kernel is compiled.
  std::function<std::map<std::string, std::string>()> details = {};
};

/// Equal texts share their code and count once.
struct LoadedKernels {
  std::vector<std::shared_ptr<const LoadedCode>> code;  ///< One for each source, in order.
  BuildCounts counts;
};

/// Loads each kernel from `cache`, which may be null, and compiles the rest in parallel.
LoadedKernels load_kernels(std::span<const KernelSource> sources, Isa isa,
                           const cache::CodeStore* cache);

}  // namespace braze::codegen_cpu
