#pragma once

#include "codegen/backend.h"
#include "codegen_gpu/program_compiler.h"
#include "graph/passes/passes.h"

namespace braze::codegen_gpu {

/// What a GpuBackend generates for.
struct GpuTarget {
  const Driver* driver = nullptr;
  Architecture architecture;
  std::shared_ptr<const Gpu> gpu = {};  ///< Without one, the backend only lists code.
};

/// The options that act on a GPU's code.
struct GpuSettings {
  Quantization quantize = {};
  bool autotune = false;
  bool deterministic = false;
  bool tf32 = false;
  /// For kernels that a call turns out to need, long after the backend is gone. It may be null.
  std::shared_ptr<const cache::CodeStore> later_cache = {};
};

class GpuBackend final : public Backend {
 public:
  /// `cache` may be null.
  GpuBackend(GpuTarget target, GpuSettings settings, const cache::CodeStore* cache)
      : target_(std::move(target)),
        settings_(std::move(settings)),
        cache_(cache),
        compiler_(*target_.driver, target_.architecture, cache) {}

  [[nodiscard]] Graph adapt_graph(Graph graph) const override;
  [[nodiscard]] Tuning tuning() const override;
  bool takes_epilogue(const Call& call, const Program& program) override;
  void adapt_loops(Program& program) const override;
  Code generate(const Program& program, std::span<const std::string> names) override;
  std::string listing(const Program& program, std::span<const std::string> names,
                      Listing form) override;
  [[nodiscard]] std::string prelude() const override { return compiler_.prelude(); }

 private:
  struct Built;
  /// Emits all kernels, and compiles them as one program.
  [[nodiscard]] Built build(const Program& program, std::span<const std::string> names) const;
  [[nodiscard]] std::function<std::shared_ptr<const Module>()> unaligned_loader(
      const GpuKernel& kernel, const std::string& name) const;

  GpuTarget target_;
  GpuSettings settings_;
  const cache::CodeStore* cache_;
  ProgramCompiler compiler_;
};

}  // namespace braze::codegen_gpu
