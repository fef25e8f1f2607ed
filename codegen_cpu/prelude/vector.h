#pragma once

// Element types, vectors, and what moves values between lanes.

#define BZ_INLINE __attribute__((always_inline)) inline

namespace bz {

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long;
using f32 = float;
using f64 = double;

// These two exist only in memory. Registers hold them as f32.
struct f16 {
  u16 bits;
};
struct bf16 {
  u16 bits;
};

#if defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX2__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif
constexpr bool kAvx512 = kLanes == 16;
constexpr bool kAvx2 = kLanes >= 8;  // With FMA and F16C.

template <class T, int N>
using Vec = T __attribute__((ext_vector_type(N)));

// The kind of vector that the x86 builtins take, and for which ?: is a single select.
template <class T, int N>
using Native __attribute__((vector_size(N * sizeof(T)))) = T;

template <class T>
constexpr bool kIsHalf = __is_same(T, f16) || __is_same(T, bf16);
template <class T>
constexpr bool kIsFloat = __is_floating_point(T);

template <class T>
struct Traits {
  using Self = T;
  using Register = __type_pack_element<kIsHalf<T>, T, f32>;
  using Stored = __type_pack_element<kIsHalf<T>, T, u16>;
};

// Keeps a parameter out of deduction, so that it also takes a scalar.
template <class T, int N>
using Operand = typename Traits<Vec<T, N>>::Self;
template <class T>
using Reg = typename Traits<T>::Register;
template <class T>
using Stored = typename Traits<T>::Stored;
template <class T>
using Signed = __type_pack_element<__builtin_ctz(sizeof(T)), i8, i16, i32, i64>;
template <class T>
using Unsigned = __type_pack_element<__builtin_ctz(sizeof(T)), u8, u16, u32, u64>;

template <class T, T... I>
struct Sequence {};
template <int N>
using Indices = __make_integer_seq<Sequence, int, N>;

template <class T, int N>
BZ_INLINE Vec<Reg<T>, N> constant(Reg<T> value) {
  return value;
}

template <int N, class T>
BZ_INLINE Vec<T, N> splat(Vec<T, 1> v) {
  return v[0];
}

template <class T, int... I>
BZ_INLINE Vec<T, sizeof...(I)> iota(Sequence<int, I...>) {
  return Vec<T, sizeof...(I)>{I...};
}

template <int N>
BZ_INLINE Vec<i64, N> lane_ids() {
  return iota<i64>(Indices<N>{});
}

// C's conversion of each lane.
template <class To, class T, int N>
BZ_INLINE Vec<To, N> convert(Vec<T, N> v) {
  return __builtin_convertvector(v, Vec<To, N>);
}

template <class To, class T, int N>
BZ_INLINE Vec<To, N> reinterpret(Vec<T, N> v) {
  return __builtin_bit_cast(Vec<To, N>, v);
}

template <class T, int N>
BZ_INLINE Vec<Unsigned<T>, N> bits_of(Vec<T, N> v) {
  return __builtin_bit_cast(Vec<Unsigned<T>, N>, v);
}

// NOLINTNEXTLINE(misc-redundant-expression)
BZ_INLINE auto is_nan(auto x) { return x != x; }

// A condition is any vector of integers: a bool, or the 0 and -1 of a comparison operator.
template <class C, class T, int N>
BZ_INLINE Vec<T, N> where(Vec<C, N> condition, Vec<T, N> a, Operand<T, N> b) {
  using Values = Native<T, N>;
  using Mask = Native<Signed<T>, N>;
  return Vec<T, N>(__builtin_convertvector(condition != 0, Mask) ? Values(a) : Values(b));
}

template <class C, int N>
BZ_INLINE bool any_lane(Vec<C, N> condition) {
  return __builtin_reduce_or(condition) != 0;
}

// The form of a condition that AVX-512's builtins take.
template <class C>
BZ_INLINE u16 mask_bits(Vec<C, 16> condition) {
  return __builtin_bit_cast(u16, __builtin_convertvector(condition != 0, Vec<bool, 16>));
}

template <int First, int Step, class V, int... I>
BZ_INLINE auto pick(V a, V b, Sequence<int, I...>) {
  return __builtin_shufflevector(a, b, (First + Step * I)...);
}

// Lanes First, First + Step and so on, Count of them.
template <int Count, int First, int Step = 1, class T, int N>
BZ_INLINE Vec<T, Count> slice(Vec<T, N> v) {
  if constexpr (Count == 1) {
    return v[First];
  } else {
    return pick<First, Step>(v, v, Indices<Count>{});
  }
}

template <class T, int N>
BZ_INLINE Vec<T, 2 * N> join(Vec<T, N> low, Vec<T, N> high) {
  return pick<0, 1>(low, high, Indices<2 * N>{});
}

template <class T, int N>
BZ_INLINE Vec<T, N> reverse(Vec<T, N> v) {
  return slice<N, N - 1, -1>(v);
}

template <class T, int N, int... I>
BZ_INLINE Vec<T, sizeof...(I)> repeat(Vec<T, N> v, Sequence<int, I...>) {
  return __builtin_shufflevector(v, v, (I % N)...);
}

template <class T, int N, class Combine>
BZ_INLINE Vec<T, 1> fold_lanes(Vec<T, N> v, Combine combine) {
  if constexpr (N == 1) {
    return v;
  } else {
    return fold_lanes(combine(slice<N / 2, 0>(v), slice<N / 2, N / 2>(v)), combine);
  }
}

// Each lane combined with all those before it.
template <int Shift = 1, class T, int N, class Combine>
BZ_INLINE Vec<T, N> scan_lanes(Vec<T, N> v, Vec<T, N> identity, Combine combine) {
  if constexpr (Shift >= N) {
    return v;
  } else {
    const Vec<T, N> earlier = pick<N - Shift, 1>(identity, v, Indices<N>{});
    return scan_lanes<2 * Shift>(combine(earlier, v), identity, combine);
  }
}

// Calls a scalar function for each lane.
template <class T, int N, class... More>
BZ_INLINE Vec<T, N> per_lane(auto function, Vec<T, N> v, More... more) {
  T results[N];
  for (int i = 0; i < N; ++i) results[i] = function(v[i], more[i]...);
  __builtin_memcpy(&v, results, sizeof results);
  return v;
}

// The C library's function `name`, for the float type T.
#define BZ_LIBM(name)                   \
  [](auto... x) {                       \
    if constexpr (sizeof(T) == 4) {     \
      return __builtin_##name##f(x...); \
    } else {                            \
      return __builtin_##name(x...);    \
    }                                   \
  }

}  // namespace bz
