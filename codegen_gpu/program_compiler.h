#pragma once

#include <span>

#include "cache/code_store.h"
#include "codegen/backend.h"
#include "codegen_gpu/driver/driver.h"
#include "codegen_gpu/emit/kernel.h"

namespace braze::codegen_gpu {

/// Kernels that have been compiled together.
struct CompiledKernels {
  std::string object;
  std::vector<int> numbers;  ///< For each kernel. Those with the same text share one.
  int count = 0;
  BuildCounts counts;
};

/// Puts kernels behind the prelude, and compiles that or takes it from the cache.
class ProgramCompiler {
 public:
  /// `cache` may be null. With `takes_any_pointer`, no kernel counts on an aligned one.
  ProgramCompiler(const Driver& driver, Architecture architecture, const cache::CodeStore* cache,
                  bool takes_any_pointer = false);

  [[nodiscard]] const std::string& prelude() const { return prelude_; }
  /// `label` has the description and the details.
  [[nodiscard]] CompiledKernels compile(std::span<const GpuKernel> kernels,
                                        cache::EntryLabel label) const;

 private:
  const Driver& driver_;
  Architecture architecture_;
  const cache::CodeStore* cache_;
  std::string prelude_;
};

/// The kernel's definition, under kernel_name(number).
std::string source_of(const GpuKernel& kernel, int number);

}  // namespace braze::codegen_gpu
