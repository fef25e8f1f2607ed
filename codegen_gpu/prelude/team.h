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

  // For each lane, combines `carry` and all values up to its own: those of the members before this
  // one, and this one's. Then `carry` takes in all of the team's.
  template <class T, int N, class Combine>
  static BZ_INLINE Vec<T, N> scan(Vec<T, N> v, Vec<T, 1>& carry, Combine combine) {
    static_assert(kStride == 1);
    using One = Vec<T, 1>;
    constexpr int kInWave = kSize < kWave ? kSize : kWave;
    const int lane = lane_in_wave();
    const auto from_before = [&](One value, int distance) {
      return of_lane(value, (lane + kWave - distance) % kWave);
    };
    BZ_UNROLL
    for (int i = 1; i < N; ++i) v[i] = combine(One{v[i - 1]}, One{v[i]})[0];
    One in_wave{v[N - 1]};
    BZ_UNROLL
    for (int distance = 1; distance < kInWave; distance *= 2) {
      const One earlier = from_before(in_wave, distance);
      if (lane % kInWave >= distance) in_wave = combine(earlier, in_wave);
    }
    One before = carry;
    if constexpr (kSize <= kWave) {
      carry = combine(carry, of_lane(in_wave, lane | (kSize - 1)));
    } else {
      const One* parts = share(in_wave);
      BZ_UNROLL
      for (int end = kWave; end <= kSize; end += kWave) {
        carry = combine(carry, parts[end - 1]);
        if (member() >= end) before = carry;
      }
      __syncthreads();
    }
    const One neighbours = from_before(in_wave, 1);
    if (lane % kInWave > 0) before = combine(before, neighbours);
    return combine(splat<N>(before), v);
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
