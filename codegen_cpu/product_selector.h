#pragma once

#include <map>
#include <optional>
#include <string>

#include "cache/code_store.h"
#include "codegen_cpu/library/product_choice.h"
#include "lowering/loop_ir.h"

namespace braze {

/// Who does a Matmul or a Conv, and how.
struct Selection {
  bool is_ours = true;  ///< Otherwise oneDNN's.
  /// Without one, the cost model picks again for each set of sizes.
  std::optional<ProductWay> way = {};
  bool has_frozen_weights = false;
  std::string reason;  ///< For people.
};

/// Nothing if the call is no Matmul or Conv.
std::optional<ProductCall> as_product(const Call& call);

/// Picks by the cost model, or with `autotune` by timing each candidate at the hinted sizes.
class ProductSelector {
 public:
  /// `cache` keeps the winners of timings, and may be null.
  ProductSelector(Isa isa, bool autotune, const CodeStore* cache)
      : isa_(isa), autotune_(autotune), cache_(cache) {}

  /// Calls that are alike get the same answer. One with an epilogue is always ours, even if it
  /// comes from the cache and oneDNN has since been timed as faster.
  const Selection& select(const ProductCall& call, const Program& program, bool has_epilogue);

 private:
  [[nodiscard]] Selection choose(const ProductCall& call, std::span<const std::int64_t> hints,
                                 Prepacking prepacking, const std::string& description) const;

  Isa isa_;
  bool autotune_;
  const CodeStore* cache_;
  std::map<std::string, Selection> known_;
  Selection for_epilogue_{.reason = "register tiles, as oneDNN applies no epilogue"};
};

}  // namespace braze
