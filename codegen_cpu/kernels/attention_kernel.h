#pragma once

#include <cstddef>
#include <cstdint>

#include "codegen/attention_choice.h"
#include "codegen_cpu/kernels/gemm_kernel.h"
#include "support/namespaces.h"

// Plain data only: this header is shared with files that are compiled for other processors.

namespace bz {
struct bf16;
}

namespace braze::codegen_cpu {

/// Generated code that changes one head's scores, and the blocks of them that its mask leaves.
struct GeneratedScoreMod {
  static constexpr std::int64_t kBlock = 32;

  /// Keys are its rows, and queries its columns.
  struct Tile {
    Region region;
    std::int64_t batch, head;
  };

  void (*function)(void* const* buffers, const int* ids, const std::int64_t* symbols,
                   const Region* tile, const void* scores, std::int64_t stride);
  void* const* buffers;
  const int* ids;
  const std::int64_t* symbols;
  std::int64_t batch, head;
  const std::uint8_t* blocks;  ///< Null if all are left.
  std::int64_t query_stride, key_stride;
};

/// Consecutive queries of one head, with all of that head's keys. Strides are in elements.
struct AttentionRows {
  const void* mask =
      nullptr;  ///< Null if there is none. It is bool, or has the dtype of the scores.
  std::int64_t q_stride, k_stride, v_stride, out_stride;
  std::int64_t mask_query_stride = 0, mask_key_stride = 0;
  std::int64_t first_query;  ///< The position in the sequence of the row that `q` points to.
  std::int64_t queries, keys, key_size, value_size;
  double scale;
  double fill;  ///< For a hidden score, if `fills`.
  bool causal;
  bool plain_softmax;
  bool bool_mask = false;
  bool fills;

  /// Null if nothing reads them. The gradient reads three for each query.
  void* statistics = nullptr;
  std::int64_t statistics_stride = 0;
  const std::int32_t* seeds = nullptr;  ///< Null without dropout.
  std::int64_t seed_stride = 0;
  std::uint32_t threshold = 0;       ///< See support/dropout.h.
  float kept_scale = 1;              ///< For the weights that dropout keeps.
  GeneratedScoreMod score_mod = {};  ///< Only the tiled kernel takes one.
};

template <class T>
struct AttentionBlockOf : AttentionRows {
  const T* q;
  const T* k;
  const T* v;
  T* out;
};

/// The gradients of one head. The block has all of its queries, and gets their gradient as `out`.
template <class T>
struct AttentionGradientsOf {
  const T* of_result;
  T* of_k;
  T* of_v;
  std::int64_t result_stride, k_stride, v_stride;
  /// Only these get their gradients. The keys start at a multiple of kGradientKeys.
  std::int64_t first_query, end_query, first_key, end_key;
};

struct AttentionLimits {
  static constexpr std::int64_t kMostTiledQueries = 128;
  static constexpr std::int64_t kMostShortKeys = 256;
  static constexpr std::int64_t kGradientKeys = 128;
};

template <class T>
struct AttentionKernelOf {
  std::int64_t lanes;  ///< A block of a multiple of this many queries wastes no work.
  std::size_t (*scratch_bytes)(AttentionMethod method, std::int64_t key_size,
                               std::int64_t value_size);
  void (*run)(AttentionMethod method, const AttentionBlockOf<T>& block, std::byte* scratch);
  std::size_t (*gradient_scratch_bytes)(std::int64_t key_size, std::int64_t value_size);
  void (*differentiate)(const AttentionBlockOf<T>& block, const AttentionGradientsOf<T>& gradients,
                        std::byte* scratch);
};

/// It leaves no statistics and drops nothing.
struct TileAttentionKernel {
  static constexpr std::int64_t kMostQueries = 512;

  std::size_t (*scratch_bytes)(std::int64_t key_size, std::int64_t value_size);
  /// `next` is fetched meanwhile, and may be null.
  void (*run)(const AttentionBlockOf<bz::bf16>& block, const AttentionBlockOf<bz::bf16>* next,
              std::byte* scratch);
};

}  // namespace braze::codegen_cpu
