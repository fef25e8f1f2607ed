#pragma once

// Attention for a single query, which streams the keys and values once. With few queries and many
// keys, each block takes a part of the keys, and a second pass merges the parts (flash decoding).

#include "codegen_gpu/prelude/attention.h"

namespace bz {

// Does kReaders vectors of the result's columns. That many neighbouring threads read a key or a
// value together, and each such team has a softmax of its own over every so many keys.
template <int kThreads, int kReaders, class H>
struct Decoder {
  using T = typename H::Element;
  using Readers = Team<kReaders, 1>;
  using SameColumns = Team<kThreads / kReaders, kReaders>;
  static constexpr int N = kWidth<T>;
  static constexpr int kTeams = kThreads / kReaders;
  // A part leaves its sums, its peak and its total, in this many floats.
  static constexpr int kColumns = kReaders * N, kPartial = kColumns + 4;

  const H& head;
  i64 query, first_value;
  OnlineSoftmax softmax = {};
  Vec<f32, N> sums = {};

  BZ_INLINE void take_keys(i64 begin, i64 end) {
    end = min(end, head.keys_before(query + 1));
    for (i64 first_key = begin; first_key < end; first_key += kTeams) {
      const i64 key = first_key + Readers::slot() < end ? first_key + Readers::slot() : head.k.rows;
      const auto value = head.v.read(key, first_value + own_columns());
      f32 dot = 0;
      for (i64 start = 0; start < head.q.columns; start += kColumns) {
        const auto q = head.q.read(query, start + own_columns()),
                   k = head.k.read(key, start + own_columns());
        BZ_UNROLL
        for (int i = 0; i < N; ++i) dot = ::fmaf(widen<T>(q[i]), widen<T>(k[i]), dot);
      }
      Vec<f32, N> widened;
      BZ_UNROLL
      for (int i = 0; i < N; ++i) widened[i] = widen<T>(value[i]);
      take(head.score(query, key, sum_in<Readers>(dot)), 1, widened);
    }
  }

  BZ_INLINE void take_partials(const f32* partials, i64 count) {
    for (i64 part = Readers::slot(); part < count; part += kTeams) {
      const f32* partial = partials + part * kPartial;
      take(partial[kColumns], partial[kColumns + 1], read_aligned<N>(partial + own_columns()));
    }
  }

  // Writes the result, or with a `partial`, what take_partials() reads.
  BZ_INLINE void finish(f32* partial) {
    const f32 factor = softmax.raise_peak(largest_in<SameColumns>(softmax.peak));
    const f32 total = sum_in<SameColumns>(softmax.total);
    sums = SameColumns::reduce(mul(sums, constant<f32, N>(factor)),
                               [](auto a, auto b) { return add(a, b); });
    if (SameColumns::member() != 0) return;
    if (partial != nullptr) {
      write_aligned(partial + own_columns(), sums);
      if (Readers::member() == 0)
        write_aligned(partial + kColumns, Vec<f32, 2>{softmax.peak, total});
      return;
    }
    const i64 column = first_value + own_columns();
    with_lanes<N, true>(head.out.columns - column, [&](auto active) {
      store(head.out.data + query * head.out.stride + column,
            mul(sums, constant<f32, N>(head.normalizer(total))), active);
    });
  }

 private:
  static BZ_INLINE int own_columns() { return Readers::member() * N; }

  // Adds values whose weights sum to `total`, relative to `peak`.
  BZ_INLINE void take(f32 peak, f32 total, Vec<f32, N> values) {
    const f32 factor = softmax.raise_peak(peak), weight = softmax.weight(peak);
    softmax.total += weight * total;
    BZ_UNROLL
    for (int i = 0; i < N; ++i) sums[i] = ::fmaf(weight, values[i], sums[i] * factor);
  }
};

}  // namespace bz
