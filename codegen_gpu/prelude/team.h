#pragma once

// Threads that work on one row together. All threads of the block must make each call.

#include "codegen_gpu/prelude/vector.h"

namespace bz {

BZ_INLINE int lane_in_wave() { return threadIdx.x % kWave; }

BZ_INLINE int word_of_lane(int word, int lane) {
#ifdef __CUDACC_RTC__
  return __shfl_sync(~0u, word, lane);
#else
  return __shfl(word, lane, kWave);
#endif
}

// What another lane of the wave has for `v`.
template <class T, int N>
BZ_INLINE Vec<T, N> of_lane(Vec<T, N> v, int lane) {
  BZ_UNROLL
  for (int i = 0; i < N; ++i) {
    const u64 own = reinterpret<Unsigned<T>>(v[i]);
    u64 other = u32(word_of_lane(int(own), lane));
    if constexpr (sizeof(T) == 8) other |= u64(word_of_lane(int(own >> 32), lane)) << 32;
    v[i] = reinterpret<T>(Unsigned<T>(other));
  }
  return v;
}

// kSize threads, kStride apart. One that spans several waves uses the start of LDS, where it needs
// a vector for each thread of the block.
template <int kSize, int kStride>
struct Team {
  static constexpr int kSpan = kSize * kStride;

  static BZ_INLINE int member() { return threadIdx.x / kStride % kSize; }
  // The team's position in its block.
  static BZ_INLINE int slot() { return threadIdx.x / kSpan * kStride + threadIdx.x % kStride; }

  // Combines all members' values. Each member gets the result.
  template <class V, class Combine>
  static BZ_INLINE V reduce(V v, Combine combine) {
    BZ_UNROLL
    for (int distance = kStride; distance < kSpan && distance < kWave; distance *= 2) {
      v = combine(v, of_lane(v, lane_in_wave() ^ distance));
    }
    if constexpr (kSize > 1 && kSpan > kWave) {
      constexpr int kGap = kStride > kWave ? kStride : kWave;
      const V* parts = share(v) + threadIdx.x % kStride;
      v = parts[0];
      BZ_UNROLL
      for (int at = kGap; at < kSpan; at += kGap) v = combine(v, parts[at]);
      __syncthreads();
    }
    return v;
  }

  // Combines `carry` and the members' values up to this one's. Then `carry` takes in all of them.
  template <class V, class Combine>
  static BZ_INLINE V scan(V v, V& carry, Combine combine) {
    static_assert(kStride == 1);
    constexpr int kInWave = kSize < kWave ? kSize : kWave;
    const int lane = lane_in_wave();
    BZ_UNROLL
    for (int distance = 1; distance < kInWave; distance *= 2) {
      const V before = of_lane(v, (lane + kWave - distance) % kWave);
      if (lane % kInWave >= distance) v = combine(before, v);
    }
    V result = combine(carry, v);
    if constexpr (kSize <= kWave) {
      carry = of_lane(result, lane | (kSize - 1));
    } else {
      const V* parts = share(v);
      BZ_UNROLL
      for (int end = kWave; end <= kSize; end += kWave) {
        carry = combine(carry, parts[end - 1]);
        if (member() >= end) result = combine(carry, v);
      }
      __syncthreads();
    }
    return result;
  }

 private:
  // Returns the values of the threads from the start of this team's span on.
  template <class V>
  static BZ_INLINE const V* share(V v) {
    ((V*)lds)[threadIdx.x] = v;
    __syncthreads();
    return (const V*)lds + threadIdx.x / kSpan * kSpan;
  }
};

}  // namespace bz
