#pragma once

#include "codegen_cpu/kernels/attention/packing.h"
#include "codegen_cpu/kernels/attention/scores.h"

// The gradients of one head. Its weights are worked out again, a tile of queries and keys at a
// time, with keys in the lanes. The scratch does not grow with the length. Threads that share a
// head each own some queries and some keys. They visit the same tiles as one thread would, and in
// the same order, so the sums are the same.

namespace braze::codegen_cpu::BRAZE_ISA {

inline constexpr Index kGradientKeys = AttentionLimits::kGradientKeys;
inline constexpr Index kGradientQueries = 8 * kTileRows;
inline constexpr Index kGradientStride = kGradientKeys + 16;

/// The parts of a thread's scratch memory, as offsets in floats.
struct GradientScratch {
  GradientScratch(Index key_size, Index value_size)
      : key_width(round_up(key_size, kTileWidth)),
        value_width(round_up(value_size, kTileWidth)),
        of_scores(kGradientQueries * kGradientStride),
        queries(2 * of_scores),
        of_results(queries + kGradientQueries * key_width),
        keys(of_results + kGradientQueries * value_width),
        transposed_keys(keys + kGradientKeys * key_width),
        transposed_values(transposed_keys + kGradientKeys * key_width),
        of_keys(transposed_values + kGradientKeys * value_width),
        of_values(of_keys + kGradientKeys * key_width),
        end(of_values + kGradientKeys * value_width) {}

  Index key_width, value_width;
  Index weights = 0;
  Index of_scores, queries, of_results, keys, transposed_keys, transposed_values, of_keys,
      of_values, end;
};

class AttentionGradient {
 public:
  AttentionGradient(const AttentionBlock& block, const AttentionGradients& gradients, Real* scratch)
      : block_(block),
        gradients_(gradients),
        parts_(block.key_size, block.value_size),
        scratch_(scratch),
        masked_keys_(block, &gradients) {}

  void run() {
    for (Index query = gradients_.first_query; query < gradients_.end_query; ++query)
      __builtin_memset(block_.out + query * block_.out_stride, 0, block_.key_size * sizeof(Real));
    for (Index key = 0; key < block_.keys; key += kGradientKeys) {
      if (owns(key) || key < visible_keys(block_, gradients_.end_query))
        run_keys(key, smaller(kGradientKeys, block_.keys - key));
    }
  }

 private:
  struct Tile {
    Index first_query, queries, first_key, keys;
  };

  [[nodiscard]] bool owns(Index key) const {
    return key >= gradients_.first_key && key < gradients_.end_key;
  }

  [[nodiscard]] Tile with_own_queries(Tile tile) const {
    const Index end = smaller(tile.first_query + tile.queries, gradients_.end_query);
    if (tile.first_query < gradients_.first_query) tile.first_query = gradients_.first_query;
    tile.queries = end - tile.first_query;
    return tile;
  }

  void run_keys(Index key, Index count) {
    const Rows keys{block_.k + key * block_.k_stride, block_.k_stride, count, block_.key_size};
    pack_columns(keys, scratch_ + parts_.keys);
    pack_transposed(keys, Real(block_.scale), scratch_ + parts_.transposed_keys);
    pack_transposed({block_.v + key * block_.v_stride, block_.v_stride, count, block_.value_size},
                    1, scratch_ + parts_.transposed_values);
    __builtin_memset(scratch_ + parts_.of_keys, 0, (parts_.end - parts_.of_keys) * sizeof(Real));

    for (Index first = block_.causal ? key : 0; first < block_.queries; first += kGradientQueries) {
      Tile tile{first, smaller(kGradientQueries, block_.queries - first), key, count};
      if (!owns(key) && with_own_queries(tile).queries <= 0) continue;
      tile.keys = masked_keys_.end_for(first, tile.queries, key, key + count) - key;
      if (tile.keys > 0) run_tile(owns(key) ? tile : with_own_queries(tile), count);
    }
    if (!owns(key)) return;
    unpack(scratch_ + parts_.of_keys, count, block_.key_size,
           gradients_.of_k + key * gradients_.k_stride, gradients_.k_stride);
    unpack(scratch_ + parts_.of_values, count, block_.value_size,
           gradients_.of_v + key * gradients_.v_stride, gradients_.v_stride);
  }

  void run_tile(const Tile& tile, Index packed_keys) const {
    const Rows queries{block_.q + tile.first_query * block_.q_stride, block_.q_stride, tile.queries,
                       block_.key_size};
    const Rows of_results{gradients_.of_result + tile.first_query * gradients_.result_stride,
                          gradients_.result_stride, tile.queries, block_.value_size};
    Real* weights = scratch_ + parts_.weights;
    Real* of_scores = scratch_ + parts_.of_scores;
    multiply_transposed(queries, scratch_ + parts_.transposed_keys, tile.keys, weights,
                        kGradientStride);
    multiply_transposed(of_results, scratch_ + parts_.transposed_values, tile.keys, of_scores,
                        kGradientStride);
    for (Index row = 0; row < tile.queries; ++row) {
      find_weights(tile, row);
      find_score_gradients(tile, row);
    }
    if (owns(tile.first_key)) {
      pack_columns(of_results, scratch_ + parts_.of_results);
      add_for_keys(tile, weights, scratch_ + parts_.of_results, block_.value_size,
                   scratch_ + parts_.of_values);
      pack_columns(queries, scratch_ + parts_.queries);
      add_for_keys(tile, of_scores, scratch_ + parts_.queries, block_.key_size,
                   scratch_ + parts_.of_keys);
    }
    if (const Tile own = with_own_queries(tile); own.queries > 0) {
      add_for_queries(own, of_scores + (own.first_query - tile.first_query) * kGradientStride,
                      packed_keys);
    }
  }

  void add_for_queries(const Tile& tile, const Real* of_scores, Index packed_keys) const {
    for (Index d = 0; d < block_.key_size; d += kTileWidth) {
      multiply_packed(
          ScalarRows{of_scores, kGradientStride}, tile.queries, tile.keys,
          scratch_ + parts_.keys + d * packed_keys, block_.key_size - d,
          [to = block_.out + tile.first_query * block_.out_stride + d, stride = block_.out_stride,
           size = block_.key_size - d](Index row, int v, Floats sum) {
            Real* at = to + row * stride + v * kLanes;
            const Index lanes = size - v * kLanes;
            store_first(at, load_first(at, lanes) + sum, lanes);
          });
    }
  }

  /// Turns a row of scores into weights, but for their normalizer.
  void find_weights(const Tile& tile, Index row) const {
    const AttentionBlock block = block_;
    const Index query = tile.first_query + row;
    const Real shift = statistics_of(block, query)[0];
    Real* scores = scratch_ + parts_.weights + row * kGradientStride;
    const bool masks = masks_row(block, query);
    for (Index key = 0; key < tile.keys; key += kLanes) {
      Floats score = load(scores + key);
      if (masks) score += mask_values(block, query, tile.first_key + key);
      // The forward pass may have rounded a score the other way.
      store(scores + key, score > shift ? Floats{} : score - shift);
    }
    exponentiate_all(scores, round_up(tile.keys, kLanes) / kLanes, kLanes, Floats{});
  }

  /// Leaves the weights as the values met them, and the gradients of the unscaled scores.
  void find_score_gradients(const Tile& tile, Index row) const {
    const AttentionBlock block = block_;
    const Index query = tile.first_query + row;
    const Real normalizer = statistics_of(block, query)[1];
    const Real expected = statistics_of(block, query)[2];
    Real* weights = scratch_ + parts_.weights + row * kGradientStride;
    Real* gradients = scratch_ + parts_.of_scores + row * kGradientStride;
    const bool drops = block.seeds != nullptr;
    Counters counters = drops ? dropout_counters(block, query, tile.first_key) : Counters{};
    for (Index key = 0; key < tile.keys; key += kLanes, counters += kLanes * dropout::kStep) {
      const Floats weight = load(weights + key) * normalizer;
      const Floats kept = drops ? dropout_factors(block, counters) : splat(1);
      store(weights + key, weight * kept);
      store(gradients + key,
            weight * Real(block.scale) * (load(gradients + key) * kept - expected));
    }
    const Index visible = visible_keys(block, query + 1) - tile.first_key;
    for (Index key = visible / kLanes * kLanes; key < tile.keys; key += kLanes) {
      const Ints seen = first_lanes(visible - key);
      store(weights + key, seen ? load(weights + key) : Floats{});
      store(gradients + key, seen ? load(gradients + key) : Floats{});
    }
  }

  /// sums[key] += the sum over queries of factors[query, key] * the packed rows[query].
  static void add_for_keys(const Tile& tile, const Real* factors, const Real* panels, Index size,
                           Real* sums) {
    for (Index at = 0; at < size; at += kTileWidth) {
      multiply_packed(ScalarColumns{factors, kGradientStride}, tile.keys, tile.queries,
                      panels + at * tile.queries, size - at,
                      [to = sums + at * kGradientKeys](Index key, int v, Floats sum) {
                        Real* place = to + key * kTileWidth + v * kLanes;
                        store(place, load(place) + sum);
                      });
    }
  }

  static void unpack(const Real* sums, Index keys, Index size, Real* to, Index stride) {
    for (Index key = 0; key < keys; ++key) {
      for (Index at = 0; at < size; at += kLanes) {
        const Index lane = at % kTileWidth;
        store_first(to + key * stride + at,
                    load(sums + (at - lane) * kGradientKeys + key * kTileWidth + lane), size - at);
      }
    }
  }

  const AttentionBlock& block_;
  const AttentionGradients& gradients_;
  GradientScratch parts_;
  Real* scratch_;
  MaskedKeys<Real> masked_keys_;
};

}  // namespace braze::codegen_cpu::BRAZE_ISA
