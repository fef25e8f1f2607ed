#pragma once

#include "codegen_cpu/kernels/attention/packing.h"
#include "codegen_cpu/kernels/attention/scores.h"

// Attention with so few keys that whole rows of scores stay in the first-level cache. Lanes hold
// keys, so masks, queries and results need no transposing, and no sum is ever rescaled.

namespace braze::codegen_cpu::BRAZE_ISA {

inline constexpr Index kShortKeys = AttentionLimits::kMostShortKeys;
inline constexpr Index kShortQueries = 2 * kTileRows;
inline constexpr Index kScoreStride = kShortKeys + 16;

constexpr Index short_scratch_floats(Index key_size, Index value_size) {
  return kShortQueries * kScoreStride + kShortKeys * (key_size + round_up(value_size, kTileWidth));
}

class ShortAttention {
 public:
  ShortAttention(const AttentionBlock& block, Real* scratch)
      : block_(block),
        keys_(visible_keys(block, block.queries)),
        scores_(scratch),
        key_panels_(scratch + kShortQueries * kScoreStride),
        value_panels_(key_panels_ + round_up(keys_, kTileWidth) * block.key_size) {}

  void run() const {
    pack_transposed({block_.k, block_.k_stride, keys_, block_.key_size}, Real(block_.scale),
                    key_panels_);
    pack_columns({block_.v, block_.v_stride, keys_, block_.value_size}, value_panels_);
    MaskedKeys masked_keys(block_);
    for (Index first = 0; first < block_.queries; first += kShortQueries) {
      const Index count = smaller(kShortQueries, block_.queries - first);
      const Index keys = masked_keys.end_for(first, count, 0, keys_);
      multiply_transposed(
          {block_.q + first * block_.q_stride, block_.q_stride, count, block_.key_size},
          key_panels_, keys, scores_, kScoreStride);
      Floats shifts[kShortQueries];
      Real factors[kShortQueries];
      for (Index row = 0; row < count; ++row) shifts[row] = mask_row(first + row, row, keys);
      for (Index row = 0; row < count; ++row) {
        factors[row] = exponentiate(row, keys, shifts[row]);
        record_statistics(block_, first + row, shifts[row][0], factors[row]);
        if (block_.seeds != nullptr) drop(first + row, row, keys);
      }
      mix(first, count, keys, factors);
    }
  }

 private:
  void drop(Index query, Index row, Index keys) const {
    const AttentionBlock block = block_;
    Real* weights = scores_ + row * kScoreStride;
    Counters counters = dropout_counters(block, query, 0);
    for (Index key = 0; key < keys; key += kLanes, counters += kLanes * dropout::kStep)
      store(weights + key, load(weights + key) * dropout_factors(block, counters));
  }

  /// Returns what to subtract from the row before exp.
  [[nodiscard]] Floats mask_row(Index query, Index row, Index keys) const {
    const AttentionBlock block = block_;
    Real* scores = scores_ + row * kScoreStride;
    const bool masks = masks_row(block, query);
    for (Index key = 0; masks && key < keys; key += kLanes) {
      store(scores + key, masked(block, load(scores + key), mask_values(block, query, key)));
    }
    const Index visible = visible_keys(block, query + 1);
    for (Index key = visible / kLanes * kLanes; key < keys; key += kLanes) {
      store(scores + key, first_lanes(visible - key) ? load(scores + key) : splat(-kInfinity));
    }
    Floats peak = splat(-kInfinity);
    for (Index key = 0; key < keys; key += kLanes) peak = larger(load(scores + key), peak);
    return shift_for(splat(largest_of(peak)));
  }

  /// Returns the factor that normalizes the row.
  [[nodiscard]] Real exponentiate(Index row, Index keys, Floats shift) const {
    const Floats total = exponentiate_all(scores_ + row * kScoreStride,
                                          round_up(keys, kLanes) / kLanes, kLanes, shift);
    return normalizer(block_, splat(sum_of(total)))[0];
  }

  void mix(Index first, Index count, Index keys, const Real* factors) const {
    for (Index e = 0; e < block_.value_size; e += kTileWidth) {
      multiply_packed(
          ScalarRows{scores_, kScoreStride}, count, keys, value_panels_ + e * keys_,
          block_.value_size - e,
          [factors, to = block_.out + first * block_.out_stride + e, stride = block_.out_stride,
           lanes = block_.value_size - e](Index row, int v, Floats sum) {
            store_first(to + row * stride + v * kLanes, sum * factors[row], lanes - v * kLanes);
          });
    }
  }

  const AttentionBlock& block_;
  Index keys_;
  Real* scores_;
  Real* key_panels_;
  Real* value_panels_;
};

}  // namespace braze::codegen_cpu::BRAZE_ISA
