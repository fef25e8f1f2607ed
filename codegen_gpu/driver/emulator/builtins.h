#pragma once

// What hiprtc and NVRTC give a program, for the host. It precedes the program's own text.

#include "codegen_gpu/driver/emulator/matrix_instructions.h"

#define BZ_EMULATED
#define __global__
#define __device__
#define __shared__
#define __forceinline__ __attribute__((always_inline)) inline
#define __launch_bounds__(threads)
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
alignas(16) char lds[braze::codegen_gpu::emulated::kLdsBytes +
                     braze::codegen_gpu::emulated::kLdsGuardBytes];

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

namespace braze::codegen_gpu::emulated {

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

}  // namespace braze::codegen_gpu::emulated

inline void __syncthreads() {
  braze::codegen_gpu::emulated::stop(braze::codegen_gpu::emulated::Stop::AtBarrier);
}

__attribute__((noinline)) inline int __shfl(int value, int lane, int wave) {
  return braze::codegen_gpu::emulated::exchange<1>(value)[lane % wave - int(threadIdx.x % wave)];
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
