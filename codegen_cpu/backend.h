#pragma once

#include "codegen/backend.h"
#include "codegen_cpu/emit/kernel_loader.h"
#include "codegen_cpu/library/gemm/selector.h"
#include "graph/passes/passes.h"

namespace braze::codegen_cpu {

class CpuBackend final : public Backend {
 public:
  /// `cache` may be null.
  CpuBackend(Isa isa, bool autotune, Quantization quantization, MatmulPrecision precision,
             const cache::CodeStore* cache)
      : isa_(isa),
        quantization_(quantization),
        cache_(cache),
        selector_(isa, autotune, precision, cache) {}

  [[nodiscard]] Graph adapt_graph(Graph graph) const override;
  [[nodiscard]] Tuning tuning() const override {
    return {.has_tiles = fits_tiles(DType::BF16, isa_)};
  }
  bool takes_epilogue(const Call& call, const Program& program) override;
  Code generate(const Program& program, std::span<const std::string> names) override;
  std::string listing(const Program& program, std::span<const std::string> names,
                      Listing form) override;
  [[nodiscard]] std::string prelude() const override { return std::string(prelude_source()); }

 private:
  Isa isa_;
  Quantization quantization_;
  const cache::CodeStore* cache_;
  GemmSelector selector_;
};

}  // namespace braze::codegen_cpu
