#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cache/code_store.h"
#include "codegen_cpu/library/product_choice.h"

namespace braze {

struct Timing {
  std::optional<ProductWay> way;  ///< Nothing for oneDNN.
  double seconds = 0;
};

/// Times each way and oneDNN on made-up data, unless the cache has their times. The fastest comes
/// first. `description` tells the call from all others.
std::vector<Timing> time_product(ProductCall call, std::span<const std::int64_t> hints,
                                 std::span<const ProductWay> ways, Prepacking prepacking, Isa isa,
                                 const std::string& description, const CodeStore* cache);

}  // namespace braze
