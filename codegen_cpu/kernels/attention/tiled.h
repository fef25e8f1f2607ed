#pragma once

#include "codegen_cpu/kernels/attention/microkernel.h"
#include "codegen_cpu/kernels/attention/scores.h"
#include "codegen_cpu/kernels/transpose.h"

// Attention for many queries, one in each lane. With the scores transposed like this, the softmax
// never works across lanes, keys and values are read as scalars where they lie, and only queries
// and results are transposed, once each.

namespace braze::codegen_cpu::BRAZE_ISA {

inline constexpr Index kBlockQueries = AttentionLimits::kMostTiledQueries;
inline constexpr Index kPanelQueries = kTileVectors * kLanes;
/// Few enough that a panel's scores stay in the first-level cache.
inline constexpr Index kPanelKeys = 96;
static_assert(kPanelKeys % GeneratedScoreMod::kBlock == 0);

constexpr Index floats_per_panel(Index key_size, Index value_size) {
  return (key_size + value_size + 2) * kPanelQueries;
}

/// The running softmax of up to `Vectors` vectors of queries. Its state lies in `memory`, as rows
/// of that many vectors.
template <int Vectors>
class QueryPanel {
 public:
  QueryPanel(const AttentionBlock& block, Index first, Index count, Real* memory)
      : block_(block),
        first_(first),
        count_(count),
        peaks_(memory),
        totals_(peaks_ + kWidth),
        queries_(totals_ + kWidth),
        results_(queries_ + block.key_size * kWidth) {}

  void start() const {
    for (int v = 0; v < Vectors; ++v) {
      store(peaks_ + v * kLanes, splat(-kInfinity));
      store(totals_ + v * kLanes, Floats{});
    }
    __builtin_memset(results_, 0, block_.value_size * kWidth * sizeof(Real));
    const AttentionBlock block = block_;
    const Real* rows = block.q + first_ * block.q_stride;
    for_transposed(
        count_, block.key_size,
        [&](Index query, Index d) {
          return load_first(rows + query * block.q_stride + d, block.key_size - d);
        },
        [&, to = queries_](Index d, Index query, Floats x) {
          store(to + d * kWidth + query, x * Real(block.scale));
        });
  }

  /// Takes in the keys from `key` on, at most kPanelKeys. `values` holds theirs, one a column.
  void advance(Index key, ScalarColumns values, MaskedKeys<Real>& masked_keys, Real* scores) const {
    const Keys visible = in_visible_blocks(
        block_, first_, count_, {key, masked_keys.end_for(first_, count_, key, key + kPanelKeys)});
    const Index keys = visible.end - visible.begin;
    if (keys <= 0) return;
    values.data += (visible.begin - key) * values.stride;
    key = visible.begin;
    multiply_panel<Vectors>(
        ScalarRows{block_.k + key * block_.k_stride, block_.k_stride}, keys, block_.key_size,
        [from = queries_](Index d, int v) { return load(at(from, d, v)); },
        [scores](Index row, int v, Floats sum) { store(at(scores, row, v), sum); });
    if (block_.score_mod.function != nullptr) modify(key, keys, scores);
    if (block_.mask != nullptr) add_mask(key, keys, scores);
    if (block_.causal) hide_later_keys(key, keys, scores);

    Floats decay[Vectors];
    exponentiate(keys, scores, decay);
    if (block_.seeds != nullptr) drop(key, keys, scores);
    multiply_panel<Vectors>(
        values, block_.value_size, keys,
        [scores](Index row, int v) { return load(at(scores, row, v)); },
        [&decay, results = results_](Index e, int v, Floats sum) {
          store(at(results, e, v), multiply_add(load(at(results, e, v)), decay[v], sum));
        });
  }

  void finish() const {
    Floats factors[Vectors];
    for (int v = 0; v < Vectors; ++v) factors[v] = normalizer(block_, load(totals_ + v * kLanes));
    const AttentionBlock block = block_;
    for (Index query = 0; block.statistics != nullptr && query < count_; ++query) {
      record_statistics(block, first_ + query, shift_for(splat(peaks_[query]))[0],
                        factors[query / kLanes][query % kLanes]);
    }
    Real* rows = block.out + first_ * block.out_stride;
    for_transposed(
        block.value_size, count_,
        [&, from = results_](Index e, Index query) {
          return load(from + e * kWidth + query) * factors[query / kLanes];
        },
        [&](Index query, Index e, Floats x) {
          store_first(rows + query * block.out_stride + e, x, block.value_size - e);
        });
  }

 private:
  static constexpr Index kWidth = Vectors * kLanes;

  static Real* at(Real* rows, Index row, int vector) {
    return rows + row * kWidth + vector * kLanes;
  }

  void modify(Index key, Index keys, Real* scores) const {
    const GeneratedScoreMod& mod = block_.score_mod;
    const Index query = block_.first_query + first_;
    const GeneratedScoreMod::Tile tile{
        {key, key + keys, query, query + count_}, mod.batch, mod.head};
    mod.function(mod.buffers, mod.ids, mod.symbols, &tile.region, scores, kWidth);
  }

  void add_mask(Index key, Index keys, Real* scores) const {
    const AttentionBlock block = block_;
    const auto add = [&](Index row, Index query, Floats x) {
      Real* score = scores + row * kWidth + query;
      store(score, masked(block, load(score), x));
    };
    if (block.mask_query_stride != 0) {
      for_transposed(
          count_, keys,
          [&, first = first_](Index query, Index row) __attribute__((always_inline)) {
            return mask_values(block, first + query, key + row);
          },
          add);
      return;
    }
    for (Index row = 0; row < keys; ++row) {
      const Real value = mask_value(block, 0, key + row);
      if (value == 0) continue;
      for (int v = 0; v < Vectors; ++v) add(row, v * kLanes, splat(value));
    }
  }

  void drop(Index key, Index keys, Real* weights) const {
    const AttentionBlock block = block_;
    for (int v = 0; v < Vectors; ++v) {
      Counters counters;
      for (int lane = 0; lane < kLanes; ++lane) {
        counters[lane] =
            dropout_counters(block, first_ + smaller(v * kLanes + lane, count_ - 1), key)[0];
      }
      for (Index row = 0; row < keys; ++row, counters += dropout::kStep)
        store(at(weights, row, v), load(at(weights, row, v)) * dropout_factors(block, counters));
    }
  }

  void hide_later_keys(Index key, Index keys, Real* scores) const {
    const Index lead = block_.first_query + first_ - key;
    for (Index row = lead < 0 ? 0 : lead + 1; row < keys; ++row) {
      for (int v = 0; v < Vectors; ++v) {
        const Ints hidden = first_lanes(row - lead - v * kLanes);
        store(at(scores, row, v), hidden ? splat(-kInfinity) : load(at(scores, row, v)));
      }
    }
  }

  /// Turns scores into weights relative to the new peak; `decay` brings older sums in line.
  void exponentiate(Index keys, Real* scores, Floats (&decay)[Vectors]) const {
    Floats peak[Vectors];
    BRAZE_UNROLL
    for (int v = 0; v < Vectors; ++v) peak[v] = load(peaks_ + v * kLanes);
    for (Index row = 0; row < keys; ++row) {
      BRAZE_UNROLL
      for (int v = 0; v < Vectors; ++v) peak[v] = larger(load(at(scores, row, v)), peak[v]);
    }
    BRAZE_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      const Floats shift = shift_for(peak[v]);
      const Floats total = exponentiate_all(at(scores, 0, v), keys, kWidth, shift);
      decay[v] = exp_nonpositive(load(peaks_ + v * kLanes) - shift);
      store(peaks_ + v * kLanes, peak[v]);
      store(totals_ + v * kLanes, multiply_add(load(totals_ + v * kLanes), decay[v], total));
    }
  }

  const AttentionBlock& block_;
  Index first_;
  Index count_;
  Real* peaks_;
  Real* totals_;
  Real* queries_;
  Real* results_;
};

constexpr Index panel_scratch_floats(Index key_size, Index value_size) {
  return kPanelKeys * (kPanelQueries + round_up(value_size, kLanes)) +
         kBlockQueries / kPanelQueries * floats_per_panel(key_size, value_size);
}

/// The values of `keys` keys, one a column. The matmul walks down them once for each tile, and
/// rows that lie far apart would evict each other from the cache: those are copied first.
inline ScalarColumns gather_values(const AttentionBlock& block, Index key, Index keys, Real* copy) {
  const Real* rows = block.v + key * block.v_stride;
  const Index size = block.value_size;
  const Index stride = round_up(size, kLanes);
  if (block.v_stride <= stride) return {rows, block.v_stride};
  for (Index e = 0; e < size; e += kLanes)
    copy_column(rows + e, block.v_stride, keys, size - e, copy + e, stride);
  return {copy, stride};
}

inline void attend_in_panels(const AttentionBlock& block, Real* scratch) {
  const Index queries = block.queries;
  Real* scores = scratch;
  Real* value_copy = scores + kPanelKeys * kPanelQueries;
  Real* states = value_copy + kPanelKeys * round_up(block.value_size, kLanes);
  const auto each_panel = [&](const auto& action) {
    Real* state = states;
    for (Index first = 0; first < queries; first += kPanelQueries) {
      const Index count = smaller(kPanelQueries, queries - first);
      with_constant<kTileVectors>(round_up(count, kLanes) / kLanes, [&]<int Vectors>() {
        action(QueryPanel<Vectors>(block, first, count, state));
      });
      state += floats_per_panel(block.key_size, block.value_size);
    }
  };

  each_panel([](const auto& panel) { panel.start(); });
  MaskedKeys masked_keys(block);
  const Index keys = visible_keys(block, queries);
  for (Index key = 0; key < keys; key += kPanelKeys) {
    const Keys visible =
        in_visible_blocks(block, 0, queries, {key, smaller(key + kPanelKeys, keys)});
    if (visible.begin >= visible.end) continue;
    const ScalarColumns values = gather_values(block, key, visible.end - key, value_copy);
    each_panel([&](const auto& panel) { panel.advance(key, values, masked_keys, scores); });
  }
  each_panel([](const auto& panel) { panel.finish(); });
}

}  // namespace braze::codegen_cpu::BRAZE_ISA
