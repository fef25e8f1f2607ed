#pragma once

#include "codegen_cpu/templates/attention_scores.h"
#include "codegen_cpu/templates/tile.h"
#include "codegen_cpu/templates/transpose.h"

// Attention with so few keys that whole rows of scores stay in the first-level cache. Lanes hold
// keys, so masks, queries and results need no transposing, and no sum is ever rescaled.

namespace braze::simd::BRAZE_ISA {

inline constexpr Index kShortKeys = AttentionKernel::kMostShortKeys;
inline constexpr Index kShortWidth = kTileVectors * kLanes;
inline constexpr Index kShortQueries = 2 * kTileRows;
inline constexpr Index kScoreStride = kShortKeys + 16;

constexpr Index short_scratch_floats(Index key_size, Index value_size) {
  return kShortQueries * kScoreStride + kShortKeys * (key_size + round_up(value_size, kShortWidth));
}

class ShortAttention {
 public:
  ShortAttention(const AttentionBlock& block, float* scratch)
      : block_(block),
        keys_(visible_keys(block, block.queries)),
        scores_(scratch),
        key_panels_(scratch + kShortQueries * kScoreStride),
        value_panels_(key_panels_ + round_up(keys_, kShortWidth) * block.key_size) {}

  void run() const {
    pack_keys();
    pack_values();
    for (Index first = 0; first < block_.queries; first += kShortQueries) {
      const Index count = smaller(kShortQueries, block_.queries - first);
      const Index keys = visible_keys(block_, first + count);
      score(first, count, keys);
      Floats shifts[kShortQueries];
      float factors[kShortQueries];
      for (Index row = 0; row < count; ++row) shifts[row] = mask_row(first + row, row, keys);
      for (Index row = 0; row < count; ++row) factors[row] = exponentiate(row, keys, shifts[row]);
      mix(first, count, keys, factors);
    }
  }

 private:
  /// Spare lanes repeat the last key.
  void pack_keys() const {
    for (Index first = 0; first < keys_; first += kLanes) {
      const float* lines[kLanes];
      for (int k = 0; k < kLanes; ++k)
        lines[k] = block_.k + smaller(first + k, keys_ - 1) * block_.k_stride;
      const Index lane = first % kShortWidth;
      transpose_lines(
          lines, block_.key_size,
          [to = key_panels_ + (first - lane) * block_.key_size + lane, scale = block_.scale](
              Index d, Floats x) { store(to + d * kShortWidth, x * scale); });
    }
  }

  void pack_values() const {
    for (Index e = 0; e < block_.value_size; e += kLanes) {
      const Index lane = e % kShortWidth;
      copy_column(block_.v + e, block_.v_stride, keys_, block_.value_size - e,
                  value_panels_ + (e - lane) * keys_ + lane, kShortWidth);
    }
  }

  /// Multiplies `rows` rows of `left` by the part of a panel that has `lanes` lanes.
  template <class Finish>
  static void multiply(ScalarRows left, Index rows, Index depth, const float* panel, Index lanes,
                       const Finish& finish) {
    with_constant<kTileVectors>(round_up(lanes, kLanes) / kLanes, [&]<int Vectors>() {
      multiply_panel<Vectors>(
          left, rows, depth,
          [panel](Index k, int v) { return load(panel + k * kShortWidth + v * kLanes); }, finish);
    });
  }

  void score(Index first, Index count, Index keys) const {
    for (Index key = 0; key < keys; key += kShortWidth) {
      multiply({block_.q + first * block_.q_stride, block_.q_stride}, count, block_.key_size,
               key_panels_ + key * block_.key_size, keys - key,
               [to = scores_ + key](Index row, int v, Floats sum) {
                 store(to + row * kScoreStride + v * kLanes, sum);
               });
    }
  }

  /// Returns what to subtract from the row before exp.
  [[nodiscard]] Floats mask_row(Index query, Index row, Index keys) const {
    const AttentionBlock block = block_;
    float* scores = scores_ + row * kScoreStride;
    for (Index key = 0; block.mask != nullptr && key < keys; key += kLanes) {
      store(scores + key, masked(block, load(scores + key), mask_values(block, query, key)));
    }
    const Index visible = visible_keys(block, query + 1);
    for (Index key = visible / kLanes * kLanes; key < keys; key += kLanes) {
      store(scores + key, first_lanes(visible - key) ? load(scores + key) : splat(-kInfinity));
    }
    Floats peak = splat(-kInfinity);
    for (Index key = 0; key < keys; key += kLanes) peak = larger(load(scores + key), peak);
    return shift_for(across_lanes(peak, [](Floats a, Floats b) { return larger(a, b); }));
  }

  /// Returns the factor that normalizes the row.
  [[nodiscard]] float exponentiate(Index row, Index keys, Floats shift) const {
    const Floats total = exponentiate_all(scores_ + row * kScoreStride,
                                          round_up(keys, kLanes) / kLanes, kLanes, shift);
    return normalizer(block_, across_lanes(total, [](Floats a, Floats b) { return a + b; }))[0];
  }

  void mix(Index first, Index count, Index keys, const float* factors) const {
    for (Index e = 0; e < block_.value_size; e += kShortWidth) {
      multiply(
          {scores_, kScoreStride}, count, keys, value_panels_ + e * keys_, block_.value_size - e,
          [factors, to = block_.out + first * block_.out_stride + e, stride = block_.out_stride,
           lanes = block_.value_size - e](Index row, int v, Floats sum) {
            store_first(to + row * stride + v * kLanes, sum * factors[row], lanes - v * kLanes);
          });
    }
  }

  const AttentionBlock& block_;
  Index keys_;
  float* scores_;
  float* key_panels_;
  float* value_panels_;
};

}  // namespace braze::simd::BRAZE_ISA
