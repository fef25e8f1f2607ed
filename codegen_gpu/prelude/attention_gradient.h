#pragma once

// The gradients of flash attention. A block owns some rows of one of them, so it needs no atomics,
// and works the weights out again as the other side streams past: keys for the gradient of the
// queries, and queries for those of the keys and the values.

#include "codegen_gpu/prelude/attention.h"

namespace bz {

enum class GradientOf { kQueries, kKeys, kValues };

template <class T>
struct Gradients {
  Matrix<T> of_result;
  Matrix<f32> of_k, of_v;  // That of the queries is the head's `out`.
  f32 scale;
};

// Does 16 kWaves rows and kColumns columns of one gradient. Each is a column of the fragments.
template <GradientOf kOf, int kWaves, int kOthers, int kDepth, int kColumns, class H, class T>
BZ_INLINE void differentiate_rows(const H& head, const Gradients<T>& gradients, i64 first_own,
                                  i64 first_column) {
  constexpr bool kOwnsQueries = kOf == GradientOf::kQueries;
  constexpr bool kOwnsValues = kOf == GradientOf::kValues;
  constexpr int kThreads = kWaves * kWave;
  using Own = Staged<T, 16 * kWaves, kDepth, false, kThreads>;
  using Others = Staged<T, kOthers, kDepth, false, kThreads>;
  using Mixed = Staged<T, kColumns, kOthers, true, kThreads>;

  const Matrix<f32>& out = kOwnsQueries ? head.out : kOwnsValues ? gradients.of_v : gradients.of_k;
  const Matrix<T>& mixed = kOwnsQueries ? head.k : kOwnsValues ? gradients.of_result : head.q;
  if (first_own >= out.rows || first_column >= out.columns) return;

  const int wave_start = threadIdx.x / kWave * 16;
  const auto column_of = [](int i) { return Held<T>::column(Held<T>::slot(i)); };
  const auto own_of = [&](int i) { return first_own + wave_start + column_of(i); };
  auto* own_tile = (Stored<T>*)lds;
  auto* all_factors = own_tile + Own::kElements;
  auto* factors = all_factors + wave_start * Mixed::kStride;
  auto* other_tile = all_factors + 16 * kWaves * Mixed::kStride;

  Fragment sums[kColumns / 16][1] = {};
  const i64 end = kOwnsQueries ? head.keys_before(first_own + 16 * kWaves) : head.q.rows;
  _Pragma("unroll 1") for (i64 first = kOwnsQueries ? 0 : head.first_query_for(first_own);
                           first < end; first += kOthers) {
    const auto multiply = [&](auto& products, const Matrix<T>& by_query, const Matrix<T>& by_key) {
      const Matrix<T>& own_rows = kOwnsQueries ? by_query : by_key;
      const Matrix<T>& other_rows = kOwnsQueries ? by_key : by_query;
      _Pragma("unroll 1") for (i64 start = 0; start < own_rows.columns; start += kDepth) {
        Own rows;
        rows.fetch([&](int row, int k) { return own_rows.read(first_own + row, start + k); });
        rows.put(own_tile);
        Others others;
        others.fetch([&](int row, int k) { return other_rows.read(first + row, start + k); });
        others.put(other_tile);
        __syncthreads();
        multiply_add<T, kDepth>(products, other_tile, own_tile + wave_start * Own::kStride);
        __syncthreads();
      }
    };
    Fragment scores[kOthers / 16][1] = {}, of_weights[kOthers / 16][1] = {};
    multiply(scores, head.q, head.k);
    if constexpr (!kOwnsValues) multiply(of_weights, gradients.of_result, head.v);
    Mixed tile;
    tile.fetch([&](int column, int row) { return mixed.read(first + row, first_column + column); });
    tile.put(other_tile);

    BZ_UNROLL
    for (int e = 0; e < kOthers / 16 * kFragmentSize; ++e) {
      const int m = e / kFragmentSize, i = e % kFragmentSize;
      const int other = 16 * m + Held<T>::row(i);
      const i64 query = kOwnsQueries ? own_of(i) : first + other;
      const i64 key = kOwnsQueries ? first + other : own_of(i);
      f32 factor = 0;
      if (head.sees(query, key)) {
        const f32* statistics = head.statistics.data + query * head.statistics.stride;
        const f32 score = head.adjust(query, key, scores[m][0][i]);
        // The forward pass may have rounded a score the other way.
        const f32 weight =
            ::expf(score > statistics[0] ? 0 : score - statistics[0]) * statistics[1];
        const f32 kept = head.drop(query, key);
        factor = kOwnsValues
                     ? weight * kept
                     : weight * gradients.scale * (of_weights[m][0][i] * kept - statistics[2]);
      }
      factors[column_of(i) * Mixed::kStride + other] = narrow<T>(factor);
    }
    __syncthreads();
    multiply_add<T, kOthers>(sums, other_tile, factors);
    __syncthreads();
  }

  BZ_UNROLL
  for (int e = 0; e < kColumns / 16 * kFragmentSize; ++e) {
    const int m = e / kFragmentSize, i = e % kFragmentSize;
    const i64 own = own_of(i), column = first_column + 16 * m + Held<T>::row(i);
    if (own < out.rows && column < out.columns) out.data[own * out.stride + column] = sums[m][0][i];
  }
}

template <int... kSizes, class H, class T>
BZ_INLINE void differentiate(const H& head, const Gradients<T>& gradients, i64 part, i64 first_own,
                             i64 first_column) {
  if (part == 0) {
    differentiate_rows<GradientOf::kQueries, kSizes...>(head, gradients, first_own, first_column);
  } else if (part == 1) {
    differentiate_rows<GradientOf::kKeys, kSizes...>(head, gradients, first_own, first_column);
  } else {
    differentiate_rows<GradientOf::kValues, kSizes...>(head, gradients, first_own, first_column);
  }
}

}  // namespace bz
