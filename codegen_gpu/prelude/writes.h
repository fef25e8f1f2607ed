#pragma once

// Writes that other blocks may make at the same time.

#include "codegen_gpu/prelude/arithmetic.h"

namespace bz {

// The earliest check that fails is the one to report.
template <int N, class Active>
BZ_INLINE void require(Vec<u8, N> holds, Active active, volatile i32* status, i64 fault) {
  bool fails = false;
  BZ_UNROLL
  for (int i = 0; i < N; ++i) fails |= active[i] && !holds[i];
  if (fails && (*status == 0 || fault < *status)) *status = i32(fault);
}

// *p = combine(*p, value), as one step. An element below 32 bits is a part of the aligned word
// around it, whose other bytes get the values that they have.
template <class T, class Combine>
BZ_INLINE void combine_atomically(T* p, Vec<T, 1> value, Combine combine) {
  using Word = Either<sizeof(T) == 8, u64, u32>;
  const int skipped = u64(p) % sizeof(Word);
  const int shift = 8 * skipped;
  Word* word = (Word*)((char*)p - skipped);
  for (Word seen = *(volatile Word*)word;;) {
    const auto old = Unsigned<T>(seen >> shift);
    const auto next = reinterpret<Unsigned<T>>(combine(Vec<T, 1>{reinterpret<T>(old)}, value)[0]);
    if (next == old) return;
    const Word found = atomicCAS(word, seen, seen ^ Word(old ^ next) << shift);
    if (found == seen) return;
    seen = found;
  }
}

template <class T>
BZ_INLINE void add_atomically(T* p, Vec<T, 1> value) {
  if constexpr (sizeof(T) >= 4) {
    atomicAdd((Wrapping<T>*)p, Wrapping<T>(value[0]));
  } else {
    combine_atomically(p, value, [](auto a, auto b) { return add(a, b); });
  }
}

}  // namespace bz
