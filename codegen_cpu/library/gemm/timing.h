#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cache/code_store.h"
#include "codegen_cpu/library/gemm/cost_model.h"

namespace braze::codegen_cpu {

struct Timing {
  std::optional<GemmAlgorithm> algorithm;  ///< Nothing for oneDNN.
  double seconds = 0;
};

/// Times each algorithm and, for a convolution, oneDNN on made-up data, unless the cache has their
/// times. The fastest comes first. `description` tells the call from all others.
std::vector<Timing> time_gemm(GemmCall call, std::span<const std::int64_t> hints,
                              std::span<const GemmAlgorithm> algorithms, Prepacking prepacking,
                              Isa isa, const std::string& description,
                              const cache::CodeStore* cache);

}  // namespace braze::codegen_cpu
