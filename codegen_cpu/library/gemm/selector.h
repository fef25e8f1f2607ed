#pragma once

#include <map>
#include <optional>
#include <string>

#include "cache/code_store.h"
#include "codegen_cpu/library/gemm/cost_model.h"
#include "codegen_cpu/library/gemm/precision.h"
#include "lowering/ir/loop_ir.h"

namespace braze::codegen_cpu {

/// Who does a Matmul or a Conv, and how.
struct Selection {
  bool is_ours = true;  ///< Otherwise oneDNN's.
  /// Without one, the cost model picks again for each set of sizes.
  std::optional<GemmAlgorithm> algorithm = {};
  bool has_frozen_weights = false;
  int tile_terms = 0;  ///< For the GemmCall.
  std::string reason;  ///< For people.
};

/// Nothing if the call is no Matmul or Conv.
std::optional<GemmCall> as_gemm(const Call& call);

/// Picks by the cost model, or with `autotune` by timing each candidate at the hinted sizes.
class GemmSelector {
 public:
  /// `cache` keeps the winners of timings, and may be null.
  GemmSelector(Isa isa, bool autotune, MatmulPrecision precision, const cache::CodeStore* cache)
      : isa_(isa), autotune_(autotune), precision_(precision), cache_(cache) {}

  /// Calls that are alike get the same answer. One that has been fused `must_be_ours`, even if it
  /// comes from the cache and oneDNN has since been timed as faster.
  const Selection& select(const GemmCall& call, const Program& program, bool must_be_ours);

 private:
  [[nodiscard]] int tile_terms_for(GemmCall call, std::span<const std::int64_t> hints,
                                   Prepacking prepacking) const;
  [[nodiscard]] Selection choose(const GemmCall& call, std::span<const std::int64_t> hints,
                                 Prepacking prepacking, const std::string& description) const;

  Isa isa_;
  bool autotune_;
  MatmulPrecision precision_;
  const cache::CodeStore* cache_;
  std::map<std::string, Selection> known_;
  Selection for_epilogue_{.reason = "register tiles, as oneDNN applies no epilogue"};
};

}  // namespace braze::codegen_cpu
