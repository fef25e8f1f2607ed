#pragma once

// Writes that other blocks may make at the same time.

#include "codegen_gpu/prelude/arithmetic.h"

namespace bz {

// What PyTorch's own kernels do on a bad index. The next synchronization reports it.
BZ_INLINE void stop_device() {
#ifdef __CUDACC_RTC__
  __assertfail("an index is out of range, or another check has failed", "braze", 0, "a kernel", 1);
#elif defined(BZ_EMULATED)
  braze::codegen_gpu::emulated::require(false, "a check has failed, and no call is waiting for it");
#else
  __builtin_trap();
#endif
}

// The earliest check that fails is the one to report. A captured graph has no status to leave it
// in.
template <int N, class Active>
BZ_INLINE void require(Vec<u8, N> holds, Active active, volatile i32* status, i64 fault) {
  bool fails = false;
  BZ_UNROLL
  for (int i = 0; i < N; ++i) fails |= active[i] && !holds[i];
  if (!fails) return;
  if (status == nullptr) {
    stop_device();
  } else if (*status == 0 || fault < *status) {
    *status = i32(fault);
  }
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
