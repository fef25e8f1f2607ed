#pragma once

// Attention for a single query, which streams the keys and values once.

#include "codegen_gpu/prelude/attention.h"

namespace bz {

// Does kReaders vectors of the result's columns. That many neighbouring threads read a key or a
// value together, and each such team has a softmax of its own over every so many keys.
template <int kThreads, int kReaders, class H>
BZ_INLINE void attend_alone(const H& head, i64 query, i64 first_value) {
  using T = typename H::Element;
  using Readers = Team<kReaders, 1>;
  using SameColumns = Team<kThreads / kReaders, kReaders>;
  constexpr int N = kWidth<T>;
  const int own_columns = Readers::member() * N;

  OnlineSoftmax softmax;
  Vec<f32, N> sums = {};
  const i64 keys = head.keys_before(query + 1);
  for (i64 first_key = 0; first_key < keys; first_key += kThreads / kReaders) {
    const i64 key = first_key + Readers::slot();
    f32 product = 0;
    for (i64 start = 0; start < head.q.columns; start += kReaders * N) {
      const auto q = head.q.read(query, start + own_columns),
                 k = head.k.read(key, start + own_columns);
      BZ_UNROLL
      for (int i = 0; i < N; ++i) product = ::fmaf(widen<T>(q[i]), widen<T>(k[i]), product);
    }
    const auto value = head.v.read(key < keys ? key : head.v.rows, first_value + own_columns);
    const f32 score = head.score(query, key, sum_in<Readers>(product));
    const f32 factor = softmax.raise_peak(score), weight = softmax.weight(score);
    softmax.total += weight;
    BZ_UNROLL
    for (int i = 0; i < N; ++i) sums[i] = ::fmaf(weight, widen<T>(value[i]), sums[i] * factor);
  }

  const f32 factor = softmax.raise_peak(largest_in<SameColumns>(softmax.peak));
  const f32 normalizer = head.normalizer(sum_in<SameColumns>(softmax.total));
  sums = SameColumns::reduce(mul(sums, constant<f32, N>(factor)),
                             [](auto a, auto b) { return add(a, b); });
  const i64 column = first_value + own_columns;
  with_lanes<N, true>(SameColumns::member() == 0 ? head.out.columns - column : 0, [&](auto active) {
    store(head.out.data + query * head.out.stride + column, mul(sums, constant<f32, N>(normalizer)),
          active);
  });
}

}  // namespace bz
