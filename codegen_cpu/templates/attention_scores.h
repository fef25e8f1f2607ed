#pragma once

#include "codegen_cpu/library/attention_kernel.h"
#include "codegen_cpu/templates/simd.h"

// What the attention kernels have in common: masks, and the steps of an online softmax.

namespace braze::simd::BRAZE_ISA {

/// How many keys the queries before `end_query` of the block can see.
BRAZE_INLINE Index visible_keys(const AttentionBlock& block, Index end_query) {
  return block.causal ? smaller(block.keys, block.first_query + end_query) : block.keys;
}

/// What the mask adds to one score. A bool mask adds too, as in eager, so that it hides no NaN.
BRAZE_INLINE float mask_value(const AttentionBlock& block, Index query, Index key) {
  const Index at = query * block.mask_query_stride + key * block.mask_key_stride;
  if (!block.bool_mask) return static_cast<const float*>(block.mask)[at];
  return static_cast<const std::uint8_t*>(block.mask)[at] != 0 ? 0 : -kInfinity;
}

/// mask_value for a vector of keys, starting at `key`.
BRAZE_INLINE Floats mask_values(const AttentionBlock& block, Index query, Index key) {
  if (block.mask_key_stride == 0) return splat(mask_value(block, query, 0));
  const Index at = query * block.mask_query_stride + key;
  const Index count = block.keys - key;
  if (!block.bool_mask) return load_first(static_cast<const float*>(block.mask) + at, count);
  const Ints takes_part = load_first(static_cast<const std::uint8_t*>(block.mask) + at, count);
  return takes_part != 0 ? Floats{} : splat(-kInfinity);
}

/// `values` come from mask_value.
BRAZE_INLINE Floats masked(const AttentionBlock& block, Floats scores, Floats values) {
  if (!block.fills) return scores + values;
  return values == 0 ? scores : splat(block.fill);
}

/// What to subtract from scores before exp. While all are -inf, subtracting that would give NaN.
BRAZE_INLINE Floats shift_for(Floats peak) { return peak == -kInfinity ? Floats{} : peak; }

/// Replaces `count` vectors, `stride` floats apart, by e^(x - shift), and returns their sum.
BRAZE_INLINE Floats exponentiate_all(float* scores, Index count, Index stride, Floats shift) {
  constexpr int kTogether = 4;
  Floats total{};
  const auto take = [&]<int Count>() __attribute__((always_inline)) {
    for (; count >= Count; count -= Count, scores += Count * stride) {
      Floats x[Count];
      BRAZE_UNROLL
      for (int k = 0; k < Count; ++k) x[k] = load(scores + k * stride) - shift;
      exp_nonpositive(x);
      BRAZE_UNROLL
      for (int k = 0; k < Count; ++k) {
        store(scores + k * stride, x[k]);
        total += x[k];
      }
    }
  };
  take.template operator()<kTogether>();
  take.template operator()<1>();
  return total;
}

/// The factor that ends a softmax. A row with every key masked stays zero, or becomes NaN.
BRAZE_INLINE Floats normalizer(const AttentionBlock& block, Floats total) {
  return 1.0F / (total == 0 ? splat(block.plain_softmax ? 0 : 1) : total);
}

}  // namespace braze::simd::BRAZE_ISA
