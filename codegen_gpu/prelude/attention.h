#pragma once

// What the attention kernels have in common.

#include "codegen_gpu/prelude/arithmetic.h"
#include "codegen_gpu/prelude/matrix_cores.h"

namespace bz {

// One head's queries, keys, values or results. Elements of a row are neighbours.
template <class T>
struct Matrix {
  T* data;
  i64 rows, columns, stride;

  // Zeros outside the matrix.
  BZ_INLINE Vec<Stored<T>, kWidth<T>> read(i64 row, i64 column) const {
    Vec<Stored<T>, kWidth<T>> stored = {};
    with_lanes<kWidth<T>, true>(row < rows ? columns - column : 0, [&](auto active) {
      stored = load<kWidth<T>>((const Stored<T>*)data + row * stride + column, active);
    });
    return stored;
  }
};

// `Adjust` takes a query, a key and their dot product, and gives the scaled and masked score.
// `Drop` takes a query and a key, and gives what dropout multiplies their weight by.
template <class T, bool kCausal, bool kPlainSoftmax, class Adjust, class Drop>
struct Head {
  using Element = T;
  Matrix<T> q, k, v;
  Matrix<f32> out;
  Matrix<f32> statistics;  // With no rows, if nothing reads them.
  Adjust adjust;
  Drop drop;

  static BZ_INLINE i64 first_query_for(i64 key) { return kCausal ? key : 0; }

  BZ_INLINE i64 keys_before(i64 end_query) const {
    return kCausal ? min(k.rows, end_query) : k.rows;
  }

  BZ_INLINE bool sees(i64 query, i64 key) const {
    return query < q.rows && key < keys_before(query + 1);
  }

  BZ_INLINE f32 score(i64 query, i64 key, f32 dot) const {
    return sees(query, key) ? adjust(query, key, dot) : -infinity();
  }

  // The factor that ends a softmax. A row with every key masked stays zero, or becomes NaN.
  static BZ_INLINE f32 normalizer(f32 total) {
    return 1 / (total == 0 && !kPlainSoftmax ? 1 : total);
  }
};

// The largest score so far, and the sum of the weights that are relative to it.
struct OnlineSoftmax {
  f32 peak = -infinity();
  f32 total = 0;

  BZ_INLINE f32 shift() const { return peak == -infinity() ? 0 : peak; }
  BZ_INLINE f32 weight(f32 score) const { return ::expf(score - shift()); }

  // Returns the factor by which the earlier weights shrink.
  BZ_INLINE f32 raise_peak(f32 score) {
    const f32 old = peak;
    peak = larger(peak, score);
    const f32 factor = weight(old);
    total *= factor;
    return factor;
  }
};

template <class Group>
BZ_INLINE f32 largest_in(f32 value) {
  return Group::reduce(Vec<f32, 1>{value}, [](auto a, auto b) { return maximum(a, b); })[0];
}

template <class Group>
BZ_INLINE f32 sum_in(f32 value) {
  return Group::reduce(Vec<f32, 1>{value}, [](auto a, auto b) { return add(a, b); })[0];
}

}  // namespace bz
