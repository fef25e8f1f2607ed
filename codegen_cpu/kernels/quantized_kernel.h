#pragma once

#include "codegen_cpu/kernels/gemm_kernel.h"

// Plain data only: this header is shared with files that are compiled for other processors.

namespace braze::codegen_cpu {

/// A QuantizedMatmul with one of its matrices. graph/ir/packed_weights.h describes the operands.
struct QuantizedGemm {
  const float* left;  ///< Row-major.
  const std::int32_t* words;
  const void* scales;
  const void* offsets;   ///< Or null.
  const float* factors;  ///< Null, unless `left` is rounded.
  bool has_narrow_scales;
  /// The weights are read once, and would only push everything else out of the caches.
  bool bypasses_caches;
  int bits;
  std::int64_t depth, group;

  /// As in Gemm.
  void (*finish)(const void* context, const Region& region, const void* values,
                 std::int64_t stride);
  const void* context;
  const void* upcoming;  ///< To fetch while the last panel is multiplied. It may be null.
};

struct QuantizedKernel {
  std::size_t (*scratch_bytes)(std::int64_t rows, std::int64_t depth);
  /// The region starts at a panel.
  void (*run)(const QuantizedGemm& gemm, const Region& region, std::byte* scratch);
};

}  // namespace braze::codegen_cpu
