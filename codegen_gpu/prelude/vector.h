#pragma once

// Element types, and the few neighbouring elements that one thread holds.

#define BZ_INLINE __device__ __forceinline__
#define BZ_UNROLL _Pragma("unroll")
// For speed alone, so the emulator does not spend time on it.
#ifdef BZ_EMULATED
#define BZ_PRAGMA(text)
#else
#define BZ_PRAGMA(text) _Pragma(#text)
#endif

// Returns the vector of R that has `value` in each lane i.
#define BZ_RETURN_LANES(R, value)                             \
  Vec<R, N> result;                                           \
  BZ_UNROLL for (int i = 0; i < N; ++i) result[i] = R(value); \
  return result

// The block's LDS. Each launch says how much of it there is.
extern __shared__ __attribute__((aligned(16))) char lds[];

namespace bz {

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;

// These two exist only in memory. Registers hold them as f32.
struct f16 {
  u16 bits;
};
struct bf16 {
  u16 bits;
};

// An f32 that matrix cores round to 10 bits of fraction.
struct tf32 {
  f32 value;
};

constexpr int kWave = BZ_WAVE;

template <class A, class B>
constexpr bool kSame = false;
template <class A>
constexpr bool kSame<A, A> = true;

template <bool kFirst, class A, class B>
struct Choice {
  using Type = A;
};
template <class A, class B>
struct Choice<false, A, B> {
  using Type = B;
};
template <bool kFirst, class A, class B>
using Either = typename Choice<kFirst, A, B>::Type;

template <class T>
constexpr bool kIsHalf = kSame<T, f16> || kSame<T, bf16>;
template <class T>
constexpr bool kIsFloat = kSame<T, f32> || kSame<T, f64>;
template <class T>
constexpr bool kIsSigned = T(-1) < T(0);

template <class T>
using Reg = Either<kIsHalf<T>, f32, T>;
template <class T>
using Stored = Either<kIsHalf<T>, u16, Either<kSame<T, tf32>, f32, T>>;
template <class T>
using Unsigned =
    Either<sizeof(T) <= 2, Either<sizeof(T) == 1, u8, u16>, Either<sizeof(T) == 4, u32, u64>>;
// The type in which arithmetic on T wraps around, rather than overflows.
template <class T>
using Wrapping = Either<kIsFloat<T>, T, Either<sizeof(T) == 8, u64, u32>>;

template <class To, class From>
BZ_INLINE To reinterpret(From value) {
  return __builtin_bit_cast(To, value);
}

BZ_INLINE f32 infinity() { return reinterpret<f32>(0x7f800000); }

template <class T, int N>
struct Vec {
  T lanes[N];
  BZ_INLINE T& operator[](int i) { return lanes[i]; }
  BZ_INLINE const T& operator[](int i) const { return lanes[i]; }
};

template <class T, int N>
BZ_INLINE Vec<Reg<T>, N> constant(Reg<T> value) {
  BZ_RETURN_LANES(Reg<T>, value);
}

template <int N, class T>
BZ_INLINE Vec<T, N> splat(Vec<T, 1> v) {
  BZ_RETURN_LANES(T, v[0]);
}

template <int N>
BZ_INLINE Vec<i64, N> lane_ids() {
  BZ_RETURN_LANES(i64, i);
}

template <class T, int N, class Combine>
BZ_INLINE Vec<T, 1> fold_lanes(Vec<T, N> v, Combine combine) {
  Vec<T, 1> result{v[0]};
  BZ_UNROLL
  for (int i = 1; i < N; ++i) result = combine(result, Vec<T, 1>{v[i]});
  return result;
}

// Which lanes take part in a memory access or an update.
struct All {
  BZ_INLINE bool operator[](int) const { return true; }
};

struct First {
  i64 count;
  BZ_INLINE bool operator[](int i) const { return i < count; }
};

template <int N, class Active>
BZ_INLINE bool all_of(Active active) {
  bool all = true;
  BZ_UNROLL
  for (int i = 0; i < N; ++i) all &= active[i];
  return all;
}

template <class Active, int N>
BZ_INLINE Vec<bool, N> also(Active active, Vec<u8, N> condition) {
  BZ_RETURN_LANES(bool, active[i] && condition[i]);
}

template <class Active, class T, int N>
BZ_INLINE Vec<T, N> keep(Active active, Vec<T, N> updated, Vec<T, N> old) {
  BZ_RETURN_LANES(T, active[i] ? updated[i] : old[i]);
}

}  // namespace bz
