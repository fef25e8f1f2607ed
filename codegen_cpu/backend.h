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
        precision_(precision),
        cache_(cache),
        selector_(isa, autotune, precision, cache) {}

  [[nodiscard]] Graph adapt_graph(Graph graph) const override;
  [[nodiscard]] Tuning tuning() const override {
    return {.multiplies_pairs = host_has_fast_bf16(isa_), .has_tiles = host_has_amx(isa_)};
  }
  bool takes_epilogue(const Call& call, const Program& program) override;
  Code generate(const Program& program, std::span<const std::string> names) override;
  std::string listing(const Program& program, std::span<const std::string> names,
                      Listing form) override;
  [[nodiscard]] std::string prelude() const override { return std::string(prelude_source()); }

 private:
  Isa isa_;
  Quantization quantization_;
  MatmulPrecision precision_;
  const cache::CodeStore* cache_;
  GemmSelector selector_;
};

}  // namespace braze::codegen_cpu
