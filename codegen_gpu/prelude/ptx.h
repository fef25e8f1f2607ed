#pragma once

// NVIDIA's instructions that C++ cannot name. The emulator has its own.

#include "codegen_gpu/prelude/vector.h"

#ifdef __CUDACC_RTC__
namespace bz::ptx {

BZ_INLINE f32 from_f16(u16 bits) {
  f32 value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

BZ_INLINE u16 to_f16(f32 value) {
  u16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

#if __CUDA_ARCH__ >= 800
// The form for pairs runs at the full rate. With a 0 in the low half, its result is an f32.
BZ_INLINE f32 round_to_bf16(f32 value) {
  u32 pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(value), "f"(0.0f));
  return reinterpret<f32>(pair);
}

BZ_INLINE u32 round_to_tf32(f32 value) {
  u32 bits;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
  return bits;
}

BZ_INLINE void ldmatrix(u32 (&words)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(u32(__cvta_generic_to_shared(row)))
               : "memory");
}

#define BZ_MMA_FUNCTION(type, shape)                                                  \
  BZ_INLINE void mma_##type(f32(&c)[4], const u32(&a)[4], const u32(&b)[2]) {         \
    asm volatile("mma.sync.aligned." #shape ".row.col.f32." #type "." #type           \
                 ".f32 "                                                              \
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"    \
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                     \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1])); \
  }
BZ_MMA_FUNCTION(f16, m16n8k16)
BZ_MMA_FUNCTION(bf16, m16n8k16)
BZ_MMA_FUNCTION(tf32, m16n8k8)
#endif

}  // namespace bz::ptx
#endif
