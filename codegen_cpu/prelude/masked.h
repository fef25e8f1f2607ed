#pragma once

// Memory accesses under a mask, which touch nothing in the lanes that it leaves out.

#include "codegen_cpu/prelude/vector.h"

namespace bz {

template <class T, int N>
constexpr bool kHasMaskedMove = N == kLanes && (kAvx512 || (kAvx2 && sizeof(T) >= 4));

// AVX2's gathers are no faster than single loads on many processors, and it has no scatters.
template <class T, int N>
constexpr bool kHasGather = kAvx512 && N == kLanes && sizeof(T) >= 4;

template <class T, int N, class Offsets, int... I>
BZ_INLINE Vec<T, N> load_lanes(const T* p, Offsets offsets, Vec<i32, N> mask, Sequence<int, I...>) {
  return Vec<T, N>{(mask[I] ? p[offsets[I]] : T{})...};
}

template <class T, int N, class Offsets, int... I>
BZ_INLINE void store_lanes(T* p, Offsets offsets, Vec<T, N> v, Vec<i32, N> mask,
                           Sequence<int, I...>) {
  ((mask[I] ? void(p[offsets[I]] = v[I]) : void()), ...);
}

// Offsets that stay in scalar registers.
struct Multiples {
  i64 stride;
  BZ_INLINE i64 operator[](int lane) const { return lane * stride; }
};

template <class T, int N>
BZ_INLINE Vec<T, N> load_masked(const T* p, Vec<i32, N> mask) {
  using V = Vec<T, N>;
  using Half = Vec<T, (N + 1) / 2>;
  if constexpr (!kHasMaskedMove<T, N>) {
    return load_lanes(p, Multiples{1}, mask, Indices<N>{});
  } else if constexpr (!kAvx512 && sizeof(T) == 4) {
    using Ints = Native<i32, N>;
    return V(__builtin_ia32_maskloadd256((const Ints*)p, Ints(mask)));
  } else if constexpr (!kAvx512) {
    using Ints = Native<long long, N / 2>;
    const auto wide = convert<i64>(mask);
    return join(Half(__builtin_ia32_maskloadq256((const Ints*)p, Ints(wide.lo))),
                Half(__builtin_ia32_maskloadq256((const Ints*)p + 1, Ints(wide.hi))));
  } else if constexpr (sizeof(T) == 1) {
    using Ints = Native<char, N>;
    return V(__builtin_ia32_loaddquqi128_mask((const Ints*)p, Ints{}, mask_bits(mask)));
  } else if constexpr (sizeof(T) == 2) {
    using Ints = Native<i16, N>;
    return V(__builtin_ia32_loaddquhi256_mask((const Ints*)p, Ints{}, mask_bits(mask)));
  } else if constexpr (sizeof(T) == 4) {
    return V(__builtin_ia32_loadups512_mask((const f32*)p, Native<f32, N>{}, mask_bits(mask)));
  } else {
    const Native<f64, N / 2> zero{};
    const u16 bits = mask_bits(mask);
    return join(Half(__builtin_ia32_loadupd512_mask((const f64*)p, zero, bits)),
                Half(__builtin_ia32_loadupd512_mask((const f64*)p + 8, zero, bits >> 8)));
  }
}

template <class T, int N>
BZ_INLINE void store_masked(T* p, Vec<T, N> v, Vec<i32, N> mask) {
  if constexpr (!kHasMaskedMove<T, N>) {
    store_lanes(p, Multiples{1}, v, mask, Indices<N>{});
  } else if constexpr (!kAvx512 && sizeof(T) == 4) {
    using Ints = Native<i32, N>;
    __builtin_ia32_maskstored256((Ints*)p, Ints(mask), Ints(v));
  } else if constexpr (!kAvx512) {
    using Ints = Native<long long, N / 2>;
    const auto wide = convert<i64>(mask);
    __builtin_ia32_maskstoreq256((Ints*)p, Ints(wide.lo), Ints(v.lo));
    __builtin_ia32_maskstoreq256((Ints*)p + 1, Ints(wide.hi), Ints(v.hi));
  } else if constexpr (sizeof(T) == 1) {
    using Ints = Native<char, N>;
    __builtin_ia32_storedquqi128_mask((Ints*)p, Ints(v), mask_bits(mask));
  } else if constexpr (sizeof(T) == 2) {
    using Ints = Native<i16, N>;
    __builtin_ia32_storedquhi256_mask((Ints*)p, Ints(v), mask_bits(mask));
  } else if constexpr (sizeof(T) == 4) {
    __builtin_ia32_storeups512_mask((f32*)p, Native<f32, N>(v), mask_bits(mask));
  } else {
    using Half = Native<f64, N / 2>;
    __builtin_ia32_storeupd512_mask((f64*)p, Half(v.lo), mask_bits(mask));
    __builtin_ia32_storeupd512_mask((f64*)p + 8, Half(v.hi), mask_bits(mask) >> 8);
  }
}

// Stores fewer than N lanes, in pieces that halve. On AMD's processors, that beats AVX2's masks.
template <class T, int N>
BZ_INLINE void store_in_pieces(T* p, Vec<T, N> v, i64 count) {
  Vec<T, N / 2> piece = slice<N / 2, 0>(v);
  if (count & N / 2) {
    __builtin_memcpy(p, &piece, N / 2 * sizeof(T));
    p += N / 2;
    piece = slice<N / 2, N / 2>(v);
  }
  if constexpr (N > 2) store_in_pieces(p, piece, count);
}

template <class T, int N>
BZ_INLINE Vec<T, N> gather_eight(const T* p, Vec<i64, N> offsets, u8 mask) {
  const auto indices = Native<long long, N>(offsets);
  if constexpr (sizeof(T) == 4) {
    return Vec<T, N>(__builtin_ia32_gatherdiv16sf(Native<f32, N>{}, p, indices, mask, 4));
  } else {
    return Vec<T, N>(__builtin_ia32_gatherdiv8df(Native<f64, N>{}, p, indices, mask, 8));
  }
}

template <class T, int N>
BZ_INLINE void scatter_eight(T* p, Vec<i64, N> offsets, Vec<T, N> v, u8 mask) {
  const auto indices = Native<long long, N>(offsets);
  if constexpr (sizeof(T) == 4) {
    __builtin_ia32_scatterdiv16sf(p, mask, indices, Native<f32, N>(v), 4);
  } else {
    __builtin_ia32_scatterdiv8df(p, mask, indices, Native<f64, N>(v), 8);
  }
}

template <class T, int N>
BZ_INLINE Vec<T, N> gather_masked(const T* p, Vec<i64, N> offsets, Vec<i32, N> mask) {
  if constexpr (kHasGather<T, N>) {
    const u16 bits = mask_bits(mask);
    return join(gather_eight(p, offsets.lo, bits), gather_eight(p, offsets.hi, bits >> 8));
  } else {
    return load_lanes(p, offsets, mask, Indices<N>{});
  }
}

template <class T, int N>
BZ_INLINE void scatter_masked(T* p, Vec<i64, N> offsets, Vec<T, N> v, Vec<i32, N> mask) {
  if constexpr (kHasGather<T, N>) {
    scatter_eight(p, offsets.lo, v.lo, mask_bits(mask));
    scatter_eight(p, offsets.hi, v.hi, mask_bits(mask) >> 8);
  } else {
    store_lanes(p, offsets, v, mask, Indices<N>{});
  }
}

}  // namespace bz
