#pragma once

// What hiprtc gives a HIP program, for the host. It precedes the program's own text.

#include "codegen_gpu/emulator/machine.h"

#define __global__
#define __device__
#define __shared__
#define __forceinline__ __attribute__((always_inline)) inline
#define __launch_bounds__(threads)
#define threadIdx braze_machine.thread_index
#define blockIdx braze_machine.block_index
#define blockDim braze_machine.block_size
#define gridDim braze_machine.grid_size

#define BZ_DECLARE_1(name) \
  float name##f(float);    \
  double name(double);
#define BZ_DECLARE_2(name)     \
  float name##f(float, float); \
  double name(double, double);

extern "C" {
braze::emulated::Machine braze_machine;
alignas(16) char lds[braze::emulated::kLdsBytes + braze::emulated::kLdsGuardBytes];

float fmaf(float, float, float);
double fma(double, double, double);
// clang-format off
BZ_DECLARE_1(fabs) BZ_DECLARE_1(floor) BZ_DECLARE_1(ceil) BZ_DECLARE_1(trunc) BZ_DECLARE_1(rint)
BZ_DECLARE_1(sqrt) BZ_DECLARE_1(exp) BZ_DECLARE_1(exp2) BZ_DECLARE_1(expm1) BZ_DECLARE_1(log)
BZ_DECLARE_1(log2) BZ_DECLARE_1(log10) BZ_DECLARE_1(log1p) BZ_DECLARE_1(erf) BZ_DECLARE_1(erfc)
BZ_DECLARE_1(lgamma) BZ_DECLARE_1(sin) BZ_DECLARE_1(cos) BZ_DECLARE_1(tan) BZ_DECLARE_1(asin)
BZ_DECLARE_1(acos) BZ_DECLARE_1(atan) BZ_DECLARE_1(sinh) BZ_DECLARE_1(cosh) BZ_DECLARE_1(tanh)
BZ_DECLARE_1(asinh) BZ_DECLARE_1(acosh) BZ_DECLARE_1(atanh) BZ_DECLARE_2(pow) BZ_DECLARE_2(fmod)
BZ_DECLARE_2(copysign) BZ_DECLARE_2(nextafter) BZ_DECLARE_2(hypot) BZ_DECLARE_2(atan2)
}
// clang-format on

namespace braze::emulated {

inline void stop(Stop reason) {
  braze_machine.thread->stop = reason;
  braze_machine.switch_stack(&braze_machine.thread->stack, braze_machine.scheduler_stack);
}

extern "C" void braze_run_thread() {
  braze_machine.kernel(braze_machine.arguments);
  stop(Stop::AtEnd);
}

template <class... Parameters>
void call(void (*kernel)(Parameters...), void** arguments) {
  // Braces evaluate from left to right.
  struct InOrder {
    InOrder(void (*kernel)(Parameters...), Parameters... values) { kernel(values...); }
  };
  InOrder{kernel, *static_cast<Parameters*>(*arguments++)...};
}

// Waits for the wave, and returns the value that each of its lanes has given. A lane may be one
// operation ahead of those that still read, so operations take turns with two arrays.
template <int kWave, class T>
const T* exchange(const T& value) {
  static T given[2][kMostThreads];
  T* turn = given[braze_machine.thread->wave_operations++ % 2];
  turn[threadIdx.x] = value;
  asm volatile("" : : "r"(turn) : "memory");
  stop(Stop::AtWaveOperation);
  return turn + threadIdx.x / kWave * kWave;
}

template <class T, int N>
using Lanes = T __attribute__((ext_vector_type(N)));

template <int N>
struct Operands {
  Lanes<float, N> a, b;
};

template <class T, int N>
Lanes<float, N> widened(Lanes<T, N> v) {
  if constexpr (__is_same(T, short)) {
    return __builtin_bit_cast(Lanes<float, N>, __builtin_convertvector(v, Lanes<unsigned, N>)
                                                   << 16);
  } else {
    return __builtin_convertvector(v, Lanes<float, N>);
  }
}

// D = A B + C, of 16 x 16. Lane l has elements N (l / 16) and on of row l % 16 of A and of column
// l % 16 of B, and rows R (l / 16) and on of column l % 16 of C and D. That is the layout of MFMA
// on CDNA, and of WMMA on RDNA 4.
template <int kWave, class T, int N, int R>
__attribute__((noinline)) Lanes<float, R> multiply_in_groups(Lanes<T, N> a, Lanes<T, N> b,
                                                             Lanes<float, R> c) {
  const Operands<N>* lanes = exchange<kWave>(Operands<N>{widened(a), widened(b)});
  const int lane = threadIdx.x % kWave;
  for (int group = 0; group < kWave; group += 16) {
#pragma unroll
    for (int k = 0; k < N; ++k) {
      Lanes<float, R> rows;
#pragma unroll
      for (int r = 0; r < R; ++r) rows[r] = lanes[group + lane / 16 * R + r].a[k];
      c = __builtin_elementwise_fma(rows, Lanes<float, R>(lanes[group + lane % 16].b[k]), c);
    }
  }
  return c;
}

// WMMA on RDNA 3. Both halves of the wave must hold all of A and B, or the result is NaN here. The
// lower half gets the even rows of D.
template <class T>
__attribute__((noinline)) Lanes<float, 8> multiply_replicated(Lanes<T, 16> a, Lanes<T, 16> b,
                                                              Lanes<float, 8> c) {
  const Operands<16>* lanes = exchange<32>(Operands<16>{widened(a), widened(b)});
  const int lane = threadIdx.x % 32;
  if (__builtin_memcmp(lanes + lane, lanes + (lane ^ 16), sizeof *lanes) != 0)
    return __builtin_nanf("");
  for (int k = 0; k < 16; ++k) {
#pragma unroll
    for (int r = 0; r < 8; ++r) c[r] += lanes[2 * r + lane / 16].a[k] * lanes[lane].b[k];
  }
  return c;
}

}  // namespace braze::emulated

inline void __syncthreads() { braze::emulated::stop(braze::emulated::Stop::AtBarrier); }

__attribute__((noinline)) inline int __shfl(int value, int lane, int wave) {
  return braze::emulated::exchange<1>(value)[lane % wave - int(threadIdx.x % wave)];
}

// Threads change only at barriers and wave operations, so any other code is atomic.
template <class T>
T atomicCAS(T* p, T expected, T value) {
  const T old = *p;
  if (old == expected) *p = value;
  return old;
}

template <class T>
T atomicAdd(T* p, T value) {
  const T old = *p;
  *p = old + value;
  return old;
}

#define __builtin_amdgcn_mfma_f32_16x16x4f32(a, b, c, ...) \
  braze::emulated::multiply_in_groups<64, float, 1, 4>(a, b, c)
#define __builtin_amdgcn_mfma_f32_16x16x16f16(a, b, c, ...) \
  braze::emulated::multiply_in_groups<64, _Float16, 4, 4>(a, b, c)
#define __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(a, b, c, ...) \
  braze::emulated::multiply_in_groups<64, short, 4, 4>(a, b, c)
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32 braze::emulated::multiply_replicated<_Float16>
#define __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32 braze::emulated::multiply_replicated<short>
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12 \
  braze::emulated::multiply_in_groups<32, _Float16, 8, 8>
#define __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12 \
  braze::emulated::multiply_in_groups<32, short, 8, 8>
