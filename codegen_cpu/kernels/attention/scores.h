#pragma once

#include "codegen_cpu/kernels/attention_kernel.h"
#include "codegen_cpu/kernels/simd.h"
#include "support/dropout.h"

// What the attention kernels have in common: masks, dropout, and the steps of an online softmax.

namespace braze::codegen_cpu::BRAZE_ISA {

using AttentionBlock = AttentionBlockOf<Real>;
using AttentionGradients = AttentionGradientsOf<Real>;
/// Dropout hashes 32 bits in every lane.
using Counters = bz::Vec<std::uint32_t, kLanes>;

/// How many keys the queries before `end_query` of the block can see.
BZ_INLINE Index visible_keys(const AttentionRows& block, Index end_query) {
  return block.causal ? smaller(block.keys, block.first_query + end_query) : block.keys;
}

struct Keys {
  Index begin, end;
};

/// `keys` without the blocks at either end that are hidden from `count` queries, from `first` on.
BZ_INLINE Keys in_visible_blocks(const AttentionRows& block, Index first, Index count, Keys keys) {
  constexpr Index kBlock = GeneratedScoreMod::kBlock;
  const GeneratedScoreMod& mod = block.score_mod;
  if (mod.blocks == nullptr) return keys;
  first += block.first_query;
  const auto is_hidden = [&](Index key) __attribute__((always_inline)) {
    for (Index row = first / kBlock; row * kBlock < first + count; ++row) {
      if (mod.blocks[row * mod.query_stride + key / kBlock * mod.key_stride] != 0) return false;
    }
    return true;
  };
  while (keys.begin < keys.end && is_hidden(keys.begin)) keys.begin += kBlock;
  while (keys.begin < keys.end && is_hidden(keys.end - 1))
    keys.end = (keys.end - 1) / kBlock * kBlock;
  return keys;
}

/// What the mask adds to one score. A bool mask adds too, as in eager, so that it hides no NaN.
BZ_INLINE Real mask_value(const AttentionRows& block, Index query, Index key) {
  const Index at = query * block.mask_query_stride + key * block.mask_key_stride;
  if (!block.bool_mask) return static_cast<const Real*>(block.mask)[at];
  return static_cast<const std::uint8_t*>(block.mask)[at] != 0 ? 0 : -kInfinity;
}

/// mask_value for a vector of keys, starting at `key`.
BZ_INLINE Floats mask_values(const AttentionRows& block, Index query, Index key) {
  if (block.mask_key_stride == 0) return splat(mask_value(block, query, 0));
  const Index at = query * block.mask_query_stride + key;
  const Index count = block.keys - key;
  if (!block.bool_mask) return load_first(static_cast<const Real*>(block.mask) + at, count);
  const Ints takes_part = load_bytes(static_cast<const std::uint8_t*>(block.mask) + at, count);
  return takes_part != 0 ? Floats{} : splat(-kInfinity);
}

/// False if the mask leaves all of a query's scores as they are, and that is quick to see.
BZ_INLINE bool masks_row(const AttentionRows& block, Index query) {
  return block.mask != nullptr && (block.mask_key_stride != 0 || mask_value(block, query, 0) != 0);
}

/// `values` come from mask_value.
BZ_INLINE Floats masked(const AttentionRows& block, Floats scores, Floats values) {
  if (!block.fills) return scores + values;
  return values == 0 ? scores : splat(Real(block.fill));
}

/// Finds keys that a mask hides from several queries, such as those above a diagonal.
template <class T>
class MaskedKeys {
 public:
  explicit MaskedKeys(const AttentionBlockOf<T>& block,
                      const AttentionGradients* gradients = nullptr)
      : block_(block), gradients_(gradients) {}

  /// Where the keys from `key` to `end` that matter to `count` queries stop.
  [[nodiscard]] Index end_for(Index first, Index count, Index key, Index end) {
    end = smaller(end, visible_keys(block_, first + count));
    if (block_.mask == nullptr || block_.fills || end <= key) return end;
    if (block_.mask_query_stride == 0) count = 1;
    Index shorter = end;
    while (shorter > key) {
      const Index start = key + (shorter - 1 - key) / kLanes * kLanes;
      Ints takes_part{};
      for (Index query = first; query < first + count; ++query)
        takes_part |= mask_values(block_, query, start) != -kInfinity;
      if (bz::any_lane(takes_part & first_lanes(shorter - start))) break;
      shorter = start;
    }
    return shorter < end && all_are_bounded() ? shorter : end;
  }

 private:
  static constexpr Real kLimit = 1e8;

  static bool is_bounded(const auto* rows, Index count, Index stride, Index size) {
    Ints unbounded{};
    for (; count > 0; --count, rows += stride) {
      for (Index at = 0; at < size; at += kLanes) {
        const Floats x = load_first(rows + at, size - at);
        unbounded |= ~(x * x < kLimit * kLimit);
      }
    }
    return !bz::any_lane(unbounded);
  }

  /// In eager, a NaN or an overflow spreads even from a key that is hidden.
  bool all_are_bounded() {
    if (checked_) return bounded_;
    checked_ = true;
    const AttentionBlockOf<T>& b = block_;
    const Index keys = visible_keys(b, b.queries);
    return bounded_ =
               b.scale * b.scale < kLimit * kLimit &&
               is_bounded(b.q, b.queries, b.q_stride, b.key_size) &&
               is_bounded(b.k, keys, b.k_stride, b.key_size) &&
               is_bounded(b.v, keys, b.v_stride, b.value_size) &&
               (gradients_ == nullptr || is_bounded(gradients_->of_result, b.queries,
                                                    gradients_->result_stride, b.value_size));
  }

  const AttentionBlockOf<T>& block_;
  const AttentionGradients* gradients_;
  bool checked_ = false;
  bool bounded_ = false;
};

/// What dropout multiplies by: 0 or the scale of what is kept.
BZ_INLINE Floats dropout_factors(const AttentionRows& block, Counters bits) {
  BRAZE_UNROLL
  for (const dropout::Round round : dropout::kRounds)
    bits = (bits ^ (bits >> round.shift)) * round.factor;
  return bz::convert<bz::Signed<Real>>(bits >= block.threshold) ? splat(block.kept_scale)
                                                                : Floats{};
}

/// What dropout_factors takes for one query and a vector of keys.
BZ_INLINE Counters dropout_counters(const AttentionRows& block, Index query, Index key) {
  const auto start = static_cast<std::uint32_t>(block.seeds[query * block.seed_stride]) +
                     static_cast<std::uint32_t>(key) * dropout::kStep;
  return bz::convert<std::uint32_t>(lane_numbers()) * dropout::kStep + start;
}

BZ_INLINE Real* statistics_of(const AttentionRows& block, Index query) {
  return static_cast<Real*>(block.statistics) + query * block.statistics_stride;
}

BZ_INLINE void record_statistics(const AttentionRows& block, Index query, Real shift, Real factor) {
  if (block.statistics == nullptr) return;
  statistics_of(block, query)[0] = shift;
  statistics_of(block, query)[1] = factor;
}

/// What to subtract from scores before exp. While all are -inf, subtracting that would give NaN.
BZ_INLINE Floats shift_for(Floats peak) { return peak == -kInfinity ? Floats{} : peak; }

/// e^x for x <= 0. A result that would be denormal is 0, as it would slow the matmul down.
BZ_INLINE Floats exp_nonpositive(Floats x) {
  constexpr Real kLowest = sizeof(Real) == 4 ? -87.3 : -708.3;
  return bz::exp_below(x < kLowest ? splat(-kInfinity) : x);
}

/// Replaces `count` vectors, `stride` floats apart, by e^(x - shift), and returns their sum.
BZ_INLINE Floats exponentiate_all(Real* scores, Index count, Index stride, Floats shift) {
  Floats total{};
#pragma unroll 4
  for (; count > 0; --count, scores += stride) {
    const Floats weights = exp_nonpositive(load(scores) - shift);
    store(scores, weights);
    total += weights;
  }
  return total;
}

/// The factor that ends a softmax. A row with every key masked stays zero, or becomes NaN.
BZ_INLINE Floats normalizer(const AttentionRows& block, Floats total) {
  return 1.0F / (total == 0 ? splat(block.plain_softmax ? 0 : 1) : total);
}

}  // namespace braze::codegen_cpu::BRAZE_ISA
