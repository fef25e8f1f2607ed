#pragma once

#include <functional>
#include <optional>

#include "cache/code_store.h"
#include "codegen/backend.h"
#include "codegen_gpu/architecture.h"
#include "codegen_gpu/driver/gpu.h"

namespace braze {

/// What a GpuBackend generates for. With neither a GPU nor the emulator, it only lists code.
struct GpuTarget {
  Architecture architecture;
  std::optional<std::uint32_t> emulator_seed = {};  ///< Set for the emulator.
  std::optional<Gpu> gpu = {};
  DLDevice memory = {kDLCPU, 0};  ///< Where the tensors are.
  bool is_synchronous = false;
};

class GpuBackend final : public Backend {
 public:
  /// `cache` may be null.
  GpuBackend(GpuTarget target, const CodeStore* cache)
      : target_(std::move(target)), cache_(cache) {}

  [[nodiscard]] Graph adapt_graph(Graph graph) const override;
  [[nodiscard]] Tuning tuning() const override;
  bool takes_epilogue(const Call& call, const Program& program) override;
  void adapt_loops(Program& program) const override;
  Code generate(const Program& program, std::span<const std::string> names) override;
  std::string listing(const Program& program, std::span<const std::string> names,
                      Listing form) override;
  [[nodiscard]] std::string prelude() const override;

 private:
  struct Built;
  /// Emits all kernels as one program, and compiles that or takes it from the cache.
  [[nodiscard]] Built build(const Program& program, std::span<const std::string> names,
                            bool for_emulator) const;
  void compile(Built& built, const Program& program, const std::string& description,
               bool for_emulator) const;

  GpuTarget target_;
  const CodeStore* cache_;
};

}  // namespace braze
