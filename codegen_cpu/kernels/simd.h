#pragma once

#include <cstdint>

#include "codegen_cpu/prelude/prelude.h"

// The kernels use the prelude, as generated code does, at the one width that they are built for.
//
// Those of float_kernels.cpp are built a second time with BRAZE_FLOAT64, which makes a Real a
// double.
//
// The linker keeps one copy of an inline function, and it could keep the AVX-512 one. So all code
// in this folder lives in a namespace named after the ISA, and calls no function from outside it
// that might not be inlined, not even std::min.

/// Arrays of vectors stay in registers only where all loops over them are unrolled.
#define BRAZE_UNROLL _Pragma("unroll")

namespace braze::codegen_cpu::BRAZE_ISA {

using bz::kInfinity;

using Index = std::int64_t;
#ifdef BRAZE_FLOAT64
using Real = double;
/// SSE4.2 takes two registers for a vector, as transposes work on blocks of four.
inline constexpr int kLanes = bz::kAvx512 ? 8 : 4;
#else
using Real = float;
using bz::kLanes;
#endif
using Floats = bz::Vec<Real, kLanes>;
using Ints = bz::Vec<bz::Signed<Real>, kLanes>;
using Bits = bz::Vec<bz::Unsigned<Real>, kLanes>;

constexpr Index smaller(Index a, Index b) { return a < b ? a : b; }
constexpr Index round_up(Index value, Index step) { return (value + step - 1) / step * step; }

BZ_INLINE Floats splat(Real value) { return value; }
BZ_INLINE Ints lane_numbers() { return bz::iota<bz::Signed<Real>>(bz::Indices<kLanes>{}); }
/// True in the first `count` lanes. `count` may be out of range on either side.
BZ_INLINE Ints first_lanes(Index count) {
  return lane_numbers() < static_cast<int>(count < 0 ? 0 : smaller(count, kLanes));
}

/// A float32 that is rounded to bfloat16 as it is loaded.
struct Unrounded {
  float value;
};

/// Touches only the first `count` elements, where count >= 0, and gives 0 in the other lanes.
template <class T>
BZ_INLINE Floats load_first(const T* from, Index count) {
  if constexpr (__is_same(T, Unrounded)) {
    return bz::cast<bz::bf16>(load_first(&from->value, count));
  } else if constexpr (sizeof(T) == 8 && bz::kAvx2) {
    // The prelude has masked moves for whole registers of floats.
    const auto* halves = reinterpret_cast<const float*>(from);
    return count >= kLanes ? bz::load<kLanes>(from, bz::All{})
                           : Floats(bz::load<kLanes * sizeof(T) / 4>(halves, bz::First{2 * count}));
  } else {
    return bz::convert<Real>(count >= kLanes ? bz::load<kLanes>(from, bz::All{})
                                             : bz::load<kLanes>(from, bz::First{count}));
  }
}
BZ_INLINE Floats load(const auto* from) { return load_first(from, kLanes); }
BZ_INLINE Ints load_words(const void* from) {
  return bz::load<kLanes>(static_cast<const bz::Signed<Real>*>(from), bz::All{});
}
/// Like load_first, but each byte stays an integer.
BZ_INLINE Ints load_bytes(const std::uint8_t* from, Index count) {
  return bz::convert<bz::Signed<Real>>(count >= kLanes ? bz::load<kLanes>(from, bz::All{})
                                                       : bz::load<kLanes>(from, bz::First{count}));
}

BZ_INLINE void store(Real* to, Floats value) { bz::store(to, value, bz::All{}); }
BZ_INLINE void store_first(Real* to, Floats value, Index count) {
  count >= kLanes ? store(to, value) : bz::store(to, value, bz::First{count});
}

/// Keeps a loop counter as one register that indexes all lines, instead of a pointer for each.
BZ_INLINE void hide(Index& counter) { asm("" : "+r"(counter)); }

BZ_INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return bz::fma(a, b, c); }

/// sum += a * b, in place and in order, so that the compiler leaves a full tile of sums where it
/// is.
BZ_INLINE void accumulate(Floats& sum, Floats a, Floats b) {
#if defined(__AVX2__) && defined(BRAZE_FLOAT64)
  asm volatile("vfmadd231pd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#elif defined(__AVX2__)
  asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#else
  sum += a * b;
#endif
}

/// The same where each float holds two bfloat16. Only this instruction needs AVX512-BF16.
BZ_INLINE void accumulate_pairs(auto& sum, auto a, auto b) {
  asm volatile("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
}

/// Gives `b` where either is NaN.
BZ_INLINE Floats larger(Floats a, Floats b) { return bz::at_least(b, a); }

/// These two combine all lanes.
BZ_INLINE Real sum_of(Floats x) {
  return bz::fold_lanes(x, [](auto a, auto b) __attribute__((always_inline)) { return a + b; })[0];
}
BZ_INLINE Real largest_of(Floats x) {
  return bz::fold_lanes(
      x, [](auto a, auto b) __attribute__((always_inline)) { return bz::at_least(b, a); })[0];
}

/// Calls `action.template operator()<count>()`, for a count from 1 to Most.
template <int Most, class Action>
BZ_INLINE void with_constant(Index count, const Action& action) {
  if constexpr (Most > 1) {
    if (count < Most) return with_constant<Most - 1>(count, action);
  }
  action.template operator()<Most>();
}

}  // namespace braze::codegen_cpu::BRAZE_ISA
