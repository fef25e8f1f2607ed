#pragma once

// Flash attention. Each wave has 16 queries, one in each column of its fragments, so that a lane
// follows the softmax of only one or two.

#include "codegen_gpu/prelude/attention.h"

namespace bz {

struct NoBlockMask {
  template <int kKeys>
  BZ_INLINE i64 next_tile(i64, i64, i64 first_key, i64) const {
    return first_key;
  }
};

// Whether each block of kBlock queries and keys has a score that is not hidden.
template <int kBlock>
struct BlockMask {
  const u8* blocks;
  i64 row_stride, column_stride;

  // The first tile from `first_key` on that these queries see, or `keys`. Each lane looks at one.
  template <int kKeys>
  BZ_INLINE i64 next_tile(i64 first_query, i64 end_query, i64 first_key, i64 keys) const {
    for (; first_key < keys; first_key += kWave * kKeys) {
      const i64 begin = first_key + lane_in_wave() * kKeys, end = min(begin + kKeys, keys);
      bool is_seen = false;
      for (i64 row = first_query / kBlock; row * kBlock < end_query && begin < end; ++row) {
        for (i64 column = begin / kBlock; column * kBlock < end; ++column)
          is_seen |= blocks[row * row_stride + column * column_stride] != 0;
      }
      const int lane = Team<kWave, 1>::reduce(Vec<int, 1>{is_seen ? lane_in_wave() : kWave},
                                              [](auto a, auto b) { return minimum(a, b); })[0];
      if (lane < kWave) return first_key + lane * kKeys;
    }
    return keys;
  }
};

// Does 16 kWaves queries and kValues columns of the result. Keys and values have a buffer each in
// LDS, and one is filled while the other is multiplied. Queries that are wider than kDepth are read
// again, piece by piece, for each tile of keys.
template <int kWaves, int kKeys, int kDepth, int kValues, class H, class Visible>
BZ_INLINE void attend_in_tiles(const H& head, Visible visible, i64 first_query, i64 first_value) {
  using T = typename H::Element;
  using Own = Held<T>;
  using SameQuery = typename Own::SameColumn;
  constexpr int kThreads = kWaves * kWave;
  using Queries = Staged<T, 16 * kWaves, kDepth, false, kThreads>;
  using Keys = Staged<T, kKeys, kDepth, false, kThreads>;
  using Values = Staged<T, kValues, kKeys, true, kThreads>;

  const int wave_start = threadIdx.x / kWave * 16;
  const auto query_in = [&](int slot) { return first_query + wave_start + Own::column(slot); };
  auto* query_tile = (Stored<T>*)lds;
  auto* key_tile = query_tile + Queries::kElements;
  auto* value_tile = key_tile + Keys::kElements;
  auto* weights = value_tile + Values::kElements + wave_start * Values::kStride;

  Keys next_keys;
  const auto fetch_keys = [&](i64 first_key, i64 start) {
    next_keys.fetch([&](int row, int k) { return head.k.read(first_key + row, start + k); });
  };
  const auto put_queries = [&](i64 start) {
    Queries tile;
    tile.fetch([&](int row, int k) { return head.q.read(first_query + row, start + k); });
    tile.put(query_tile);
  };

  OnlineSoftmax softmax[Own::kColumns];
  Fragment sums[kValues / 16][1] = {};
  const i64 keys = head.keys_before(first_query + 16 * kWaves);
  const auto next_tile = [&](i64 first_key) {
    return visible.template next_tile<kKeys>(
        first_query, min(first_query + 16 * kWaves, head.q.rows), first_key, keys);
  };
  const i64 first_tile = next_tile(0);
  fetch_keys(first_tile, 0);
  _Pragma("unroll 1") for (i64 first_key = first_tile; first_key < keys;) {
    Fragment scores[kKeys / 16][1] = {};
    Values values;
    _Pragma("unroll 1") for (i64 start = 0;; start += kDepth) {
      const bool is_last = start + kDepth >= head.q.columns;
      next_keys.put(key_tile);
      if (first_key == first_tile || head.q.columns > kDepth) put_queries(start);
      __syncthreads();
      if (is_last) break;
      multiply_add<T, kDepth>(scores, key_tile, query_tile + wave_start * Queries::kStride);
      fetch_keys(first_key, start + kDepth);
      __syncthreads();
    }
    values.fetch(
        [&](int column, int key) { return head.v.read(first_key + key, first_value + column); });
    multiply_add<T, kDepth>(scores, key_tile, query_tile + wave_start * Queries::kStride);
    values.put(value_tile);

    auto peaks = constant<f32, Own::kColumns>(-infinity());
    BZ_UNROLL
    for (int e = 0; e < kKeys / 16 * kFragmentSize; ++e) {
      const int m = e / kFragmentSize, i = e % kFragmentSize, slot = Own::slot(i);
      f32& score = scores[m][0][i];
      score = head.score(query_in(slot), first_key + 16 * m + Own::row(i), score);
      peaks[slot] = larger(peaks[slot], score);
    }
    Vec<f32, Own::kColumns> factors;
    BZ_UNROLL
    for (int slot = 0; slot < Own::kColumns; ++slot)
      factors[slot] = softmax[slot].raise_peak(largest_in<SameQuery>(peaks[slot]));
    BZ_UNROLL
    for (int e = 0; e < kValues / 16 * kFragmentSize; ++e)
      sums[e / kFragmentSize][0][e % kFragmentSize] *= factors[Own::slot(e % kFragmentSize)];
    BZ_UNROLL
    for (int e = 0; e < kKeys / 16 * kFragmentSize; ++e) {
      const int m = e / kFragmentSize, i = e % kFragmentSize, slot = Own::slot(i);
      const f32 weight = softmax[slot].weight(scores[m][0][i]);
      softmax[slot].total += weight;
      const int key = 16 * m + Own::row(i);
      weights[Own::column(slot) * Values::kStride + key] =
          narrow<T>(weight * head.drop(min(query_in(slot), head.q.rows - 1), first_key + key));
    }
    first_key = next_tile(first_key + kKeys);
    fetch_keys(first_key < keys ? first_key : head.k.rows, 0);
    __syncthreads();
    multiply_add<T, kKeys>(sums, value_tile, weights);
  }

  Vec<f32, Own::kColumns> normalizers;
  BZ_UNROLL
  for (int slot = 0; slot < Own::kColumns; ++slot) {
    normalizers[slot] = head.normalizer(sum_in<SameQuery>(softmax[slot].total));
    if (query_in(slot) < head.statistics.rows && first_value == 0 && SameQuery::member() == 0) {
      f32* statistics = head.statistics.data + query_in(slot) * head.statistics.stride;
      statistics[0] = softmax[slot].shift();
      statistics[1] = normalizers[slot];
    }
  }
  BZ_UNROLL
  for (int e = 0; e < kValues / 16 * kFragmentSize; ++e) {
    const int m = e / kFragmentSize, i = e % kFragmentSize, slot = Own::slot(i);
    const i64 column = first_value + 16 * m + Own::row(i);
    if (query_in(slot) < head.out.rows && column < head.out.columns)
      head.out.data[query_in(slot) * head.out.stride + column] = sums[m][0][i] * normalizers[slot];
  }
}

}  // namespace bz
