#pragma once

// The matrix instructions, by which lane holds which element. A test compares that with the
// vendors' own tables.

#include "codegen_gpu/driver/emulator/waves.h"

namespace braze::codegen_gpu::emulated {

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

// NVIDIA's mma, of 16 x 8. A register holds N neighbouring elements along the depth. Lane l has
// those from N (l % 4) on in each half of the depth: of rows l / 4 and l / 4 + 8 of A, and of
// column l / 4 of B. Of C and D it has columns 2 (l % 4) and the next, in those two rows.
template <class T>
__attribute__((noinline)) void multiply_in_quads(float (&c)[4], const unsigned (&a)[4],
                                                 const unsigned (&b)[2]) {
  constexpr int N = 4 / sizeof(T);
  struct Held {
    Lanes<float, N> a[4], b[2];
  } own;
  // TF32 ignores the low bits.
  const auto read = [](unsigned bits) {
    return widened(__builtin_bit_cast(Lanes<T, N>, N == 1 ? bits & ~0x1fffu : bits));
  };
  for (int r = 0; r < 4; ++r) own.a[r] = read(a[r]);
  for (int r = 0; r < 2; ++r) own.b[r] = read(b[r]);
  const Held* lanes = exchange<32>(own);
  const int lane = threadIdx.x % 32;
  for (int e = 0; e < 4; ++e) {
    const Held* row = lanes + lane / 4 * 4;
    const Held* column = lanes + (lane % 4 * 2 + e % 2) * 4;
    for (int k = 0; k < 8 * N; ++k) {
      const int half = k / (4 * N), holder = k / N % 4;
      c[e] += row[holder].a[2 * half + e / 2][k % N] * column[holder].b[half][k % N];
    }
  }
}

}  // namespace braze::codegen_gpu::emulated

#define __builtin_amdgcn_mfma_f32_16x16x4f32(a, b, c, ...) \
  braze::codegen_gpu::emulated::multiply_in_groups<64, float, 1, 4>(a, b, c)
#define __builtin_amdgcn_mfma_f32_16x16x16f16(a, b, c, ...) \
  braze::codegen_gpu::emulated::multiply_in_groups<64, _Float16, 4, 4>(a, b, c)
#define __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(a, b, c, ...) \
  braze::codegen_gpu::emulated::multiply_in_groups<64, short, 4, 4>(a, b, c)
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32 \
  braze::codegen_gpu::emulated::multiply_replicated<_Float16>
#define __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32 \
  braze::codegen_gpu::emulated::multiply_replicated<short>
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12 \
  braze::codegen_gpu::emulated::multiply_in_groups<32, _Float16, 8, 8>
#define __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12 \
  braze::codegen_gpu::emulated::multiply_in_groups<32, short, 8, 8>

// prelude/ptx.h has the real ones.
namespace bz::ptx {

inline constexpr auto& mma_f16 = braze::codegen_gpu::emulated::multiply_in_quads<_Float16>;
inline constexpr auto& mma_bf16 = braze::codegen_gpu::emulated::multiply_in_quads<short>;
inline constexpr auto& mma_tf32 = braze::codegen_gpu::emulated::multiply_in_quads<float>;

// Each eight lanes name the rows of a matrix. Lane l gets word l % 4 of row l / 4 of each.
__attribute__((noinline)) inline void ldmatrix(unsigned (&words)[4], const void* row) {
  braze::codegen_gpu::emulated::require((unsigned long long)row % 16 == 0,
                                        "a matrix row is not aligned");
  const void* const* rows = braze::codegen_gpu::emulated::exchange<32>(row);
  const int lane = threadIdx.x % 32;
  for (int m = 0; m < 4; ++m) words[m] = ((const unsigned*)rows[8 * m + lane / 4])[lane % 4];
}

// To nearest, with ties away from zero.
inline unsigned round_to_tf32(float value) {
  const auto bits = __builtin_bit_cast(unsigned, value);
  return value == value ? (bits + 0x1000) & ~0x1fffu : 0x7fffe000;
}

}  // namespace bz::ptx
