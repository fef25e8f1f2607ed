#pragma once

// Flash attention. Each wave has 16 queries, one in each column of its fragments, so that a lane
// follows a single query's softmax.

#include "codegen_gpu/prelude/attention.h"

namespace bz {

// Does 16 kWaves queries and kValues columns of the result. Queries that are wider than kDepth are
// read again, piece by piece, for each tile of keys.
template <int kWaves, int kKeys, int kDepth, int kValues, class H>
BZ_INLINE void attend_in_tiles(const H& head, i64 first_query, i64 first_value) {
  using T = typename H::Element;
  using SameQuery = Team<kWave / 16, 16>;
  constexpr int kThreads = kWaves * kWave;
  using Queries = Staged<T, 16 * kWaves, kDepth, false, kThreads>;
  using Keys = Staged<T, kKeys, kDepth, false, kThreads>;
  using Values = Staged<T, kValues, kKeys, true, kThreads>;

  const int wave_start = threadIdx.x / kWave * 16;
  const i64 query = first_query + wave_start + fragment_column();
  auto* queries = (Stored<T>*)lds;
  auto* all_weights = queries + Queries::kElements;
  auto* weights = all_weights + wave_start * Values::kStride;
  auto* keys_or_values = all_weights + 16 * kWaves * Values::kStride;

  OnlineSoftmax softmax;
  Fragment sums[kValues / 16][1] = {};
  const i64 keys = head.keys_before(first_query + 16 * kWaves);
  _Pragma("unroll 1") for (i64 first_key = 0; first_key < keys; first_key += kKeys) {
    Fragment scores[kKeys / 16][1] = {};
    _Pragma("unroll 1") for (i64 start = 0; start < head.q.columns; start += kDepth) {
      if (first_key == 0 || head.q.columns > kDepth) {
        Queries tile;
        tile.fetch([&](int row, int k) { return head.q.read(first_query + row, start + k); });
        tile.put(queries);
      }
      Keys tile;
      tile.fetch([&](int row, int k) { return head.k.read(first_key + row, start + k); });
      tile.put(keys_or_values);
      __syncthreads();
      multiply_add<T, kDepth>(scores, keys_or_values, queries + wave_start * Queries::kStride);
      __syncthreads();
    }
    Values values;
    values.fetch(
        [&](int column, int key) { return head.v.read(first_key + key, first_value + column); });
    values.put(keys_or_values);

    f32 peak = -infinity();
    BZ_UNROLL
    for (int e = 0; e < kKeys / 16 * kFragmentRows; ++e) {
      const int m = e / kFragmentRows, i = e % kFragmentRows;
      scores[m][0][i] = head.score(query, first_key + 16 * m + fragment_row<T>(i), scores[m][0][i]);
      peak = larger(peak, scores[m][0][i]);
    }
    const auto factor =
        constant<f32, kFragmentRows>(softmax.raise_peak(largest_in<SameQuery>(peak)));
    BZ_UNROLL
    for (int m = 0; m < kValues / 16; ++m) sums[m][0] = mul(sums[m][0], factor);
    BZ_UNROLL
    for (int e = 0; e < kKeys / 16 * kFragmentRows; ++e) {
      const int m = e / kFragmentRows, i = e % kFragmentRows;
      const f32 weight = softmax.weight(scores[m][0][i]);
      softmax.total += weight;
      const int key = 16 * m + fragment_row<T>(i);
      weights[fragment_column() * Values::kStride + key] =
          narrow<T>(weight * head.drop(min(query, head.q.rows - 1), first_key + key));
    }
    __syncthreads();
    multiply_add<T, kKeys>(sums, keys_or_values, weights);
    __syncthreads();
  }

  const f32 normalizer = head.normalizer(sum_in<SameQuery>(softmax.total));
  if (query < head.statistics.rows && first_value == 0 && SameQuery::member() == 0) {
    head.statistics.data[query * head.statistics.stride] = softmax.shift();
    head.statistics.data[query * head.statistics.stride + 1] = normalizer;
  }
  BZ_UNROLL
  for (int e = 0; e < kValues / 16 * kFragmentRows; ++e) {
    const int m = e / kFragmentRows, i = e % kFragmentRows;
    const i64 column = first_value + 16 * m + fragment_row<T>(i);
    if (query < head.out.rows && column < head.out.columns) {
      head.out.data[query * head.out.stride + column] = sums[m][0][i] * normalizer;
    }
  }
}

}  // namespace bz
