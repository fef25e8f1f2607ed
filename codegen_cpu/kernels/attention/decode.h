#pragma once

#include "codegen_cpu/kernels/attention/microkernel.h"
#include "codegen_cpu/kernels/attention/scores.h"

// Attention for one query, as in decoding. It streams keys and values once, from where they lie.

namespace braze::codegen_cpu::BRAZE_ISA {

inline constexpr Index kRowKeys = 256;
/// Enough independent sums to hide the latency of a multiply-add.
inline constexpr int kRowVectors = 8;

constexpr Index row_scratch_floats(Index value_size) {
  return kRowKeys + round_up(value_size, kLanes);
}

/// Lane k of the result is the sum of the lanes of rows[k]. It overwrites the rows.
template <int Group = kLanes / 2>
BZ_INLINE Floats sum_each(Floats (&rows)[kLanes]) {
  BRAZE_UNROLL
  for (int row = 0; row < Group; ++row) {
    bz::exchange<Group>(rows[row], rows[row + Group], bz::Indices<kLanes>{});
    rows[row] += rows[row + Group];
  }
  if constexpr (Group > 1) return sum_each<Group / 2>(rows);
  return rows[0];
}

/// The dot products of `query` with `count` keys, one in each lane. Spare lanes repeat the last
/// key.
BZ_INLINE Floats dot_keys(const Real* query, const Real* keys, Index stride, Index size,
                          Index count) {
  constexpr int kTogether = 4;
  Floats sums[kLanes];
  BRAZE_UNROLL
  for (int first = 0; first < kLanes; first += kTogether) {
    const Real* rows[kTogether];
    BRAZE_UNROLL
    for (int k = 0; k < kTogether; ++k) {
      rows[k] = keys + smaller(first + k, count - 1) * stride;
      sums[first + k] = Floats{};
    }
    const auto add = [&](Index d, Index lanes) __attribute__((always_inline)) {
      const Floats q = load_first(query + d, lanes);
      BRAZE_UNROLL
      for (int k = 0; k < kTogether; ++k) {
        sums[first + k] = multiply_add(q, load_first(rows[k] + d, lanes), sums[first + k]);
      }
    };
    Index d = 0;
    for (; d + kLanes <= size; d += kLanes) add(d, kLanes);
    if (d < size) add(d, size - d);
  }
  return sum_each(sums);
}

/// Stores the scores of `keys` keys, padded with -inf, and returns each lane's largest.
inline Floats score_row(const AttentionBlock& block, Index query, Index key, Index keys,
                        Real* scores) {
  Floats peak = splat(-kInfinity);
  for (Index k = 0; k < keys; k += kLanes) {
    Floats score = dot_keys(block.q + query * block.q_stride, block.k + (key + k) * block.k_stride,
                            block.k_stride, block.key_size, keys - k) *
                   Real(block.scale);
    if (block.mask != nullptr) score = masked(block, score, mask_values(block, query, key + k));
    score = first_lanes(keys - k) ? score : splat(-kInfinity);
    store(scores + k, score);
    peak = larger(score, peak);
  }
  return peak;
}

/// result = result * decay + weights x values.
inline void add_values(const AttentionBlock& block, Index key, Index keys, const Real* weights,
                       Floats decay, Real* result) {
  const Index stride = block.v_stride;
  const auto add = [&]<int Vectors>(Index e, Index lanes) __attribute__((always_inline)) {
    const Real* values = block.v + key * stride + e;
    multiply_tile<1, Vectors>(
        ScalarRows{weights, 0}, keys,
        [&](Index k, int v) { return load_first(values + k * stride + v * kLanes, lanes); },
        [&](int /*row*/, int v, Floats sum) {
          Real* to = result + e + v * kLanes;
          store(to, multiply_add(load(to), decay, sum));
        });
  };
  const Index whole = block.value_size / kLanes * kLanes;
  for (Index e = 0; e < whole; e += kRowVectors * kLanes) {
    with_constant<kRowVectors>((whole - e) / kLanes,
                               [&]<int Vectors>() { add.template operator()<Vectors>(e, kLanes); });
  }
  if (whole < block.value_size) add.template operator()<1>(whole, block.value_size - whole);
}

inline void attend_row(const AttentionBlock& block, Index query, Real* scratch) {
  Real* weights = scratch;
  Real* result = scratch + kRowKeys;
  for (Index e = 0; e < block.value_size; e += kLanes) store(result + e, Floats{});
  Floats peak = splat(-kInfinity);  // The same in all lanes.
  Floats totals{};

  const Index end = visible_keys(block, query + 1);
  for (Index key = 0; key < end; key += kRowKeys) {
    const Index keys = smaller(kRowKeys, end - key);
    const Floats new_peak =
        splat(largest_of(larger(score_row(block, query, key, keys, weights), peak)));
    const Floats shift = shift_for(new_peak);
    const Floats decay = exp_nonpositive(peak - shift);
    peak = new_peak;
    const Floats added = exponentiate_all(weights, round_up(keys, kLanes) / kLanes, kLanes, shift);
    totals = multiply_add(totals, decay, added);
    add_values(block, key, keys, weights, decay, result);
  }

  const Floats factor = normalizer(block, splat(sum_of(totals)));
  Real* out = block.out + query * block.out_stride;
  for (Index e = 0; e < block.value_size; e += kLanes) {
    store_first(out + e, load(result + e) * factor, block.value_size - e);
  }
}

}  // namespace braze::codegen_cpu::BRAZE_ISA
