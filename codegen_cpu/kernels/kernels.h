#pragma once

#include "codegen/jit/isa.h"
#include "codegen_cpu/kernels/attention_kernel.h"
#include "codegen_cpu/kernels/gemm_kernel.h"
#include "codegen_cpu/kernels/quantized_kernel.h"
#include "codegen_cpu/kernels/row_kernels.h"

// Hand-written kernels that take any size at run time. They are built ahead of time, once for each
// x86 level, so that a new model has only its pointwise code and reductions to compile.

namespace braze::codegen_cpu {

/// Those that are built for float32 and for float64.
struct FloatKernels {
  GemmKernel gemm;
  /// Takes at most `gemm.lanes` rows.
  void (*fft)(const FftPlan& plan, const void* in, void* out, std::int64_t rows,
              std::byte* scratch);
};

/// Those that need AMX or AVX512-BF16. The latter has only those with one term of bfloat16.
struct TileKernels {
  GemmKernel int8 = {}, bfloat16, float16 = {};
  GemmKernel float32[3];  ///< As one, two or three terms of bfloat16.
  TileAttentionKernel attention;
  QuantizedKernel quantized = {};  ///< Only for a left operand that may be rounded.
};

struct Kernels {
  const FloatKernels *float32, *float64;
  const AttentionKernelOf<float>* attention32;
  const AttentionKernelOf<double>* attention64;
  RowKernels rows;
  /// Their `lanes` are a whole panel. The second needs that extension too.
  GemmKernel int8, int8_vnni = {};
  QuantizedKernel quantized, quantized_vnni = {};
};

// clang-format off
namespace sse42 { extern const Kernels kKernels; extern const FloatKernels kFloatKernels; }
namespace sse42 { extern const AttentionKernelOf<float> kAttention; }
namespace sse42::float64 { extern const FloatKernels kFloatKernels; }
namespace sse42::float64 { extern const AttentionKernelOf<double> kAttention; }
namespace avx2 { extern const Kernels kKernels; extern const FloatKernels kFloatKernels; }
namespace avx2 { extern const AttentionKernelOf<float> kAttention; }
namespace avx2::float64 { extern const FloatKernels kFloatKernels; }
namespace avx2::float64 { extern const AttentionKernelOf<double> kAttention; }
namespace avx512 { extern const Kernels kKernels; extern const FloatKernels kFloatKernels; }
namespace avx512 { extern const AttentionKernelOf<float> kAttention; }
namespace avx512::float64 { extern const FloatKernels kFloatKernels; }
namespace avx512::float64 { extern const AttentionKernelOf<double> kAttention; }
namespace avx512 { extern const TileKernels kAmxKernels, kAvx512Bf16Kernels; }
// clang-format on

inline const Kernels& kernels_for(codegen::Isa isa) {
  if (isa == codegen::Isa::Avx512) return avx512::kKernels;
  return isa == codegen::Isa::Avx2 ? avx2::kKernels : sse42::kKernels;
}

/// Null on a processor that has none.
inline const TileKernels* tile_kernels_for(codegen::Isa isa) {
  if (host_has_amx(isa)) return &avx512::kAmxKernels;
  return host_has_fast_bf16(isa) ? &avx512::kAvx512Bf16Kernels : nullptr;
}

}  // namespace braze::codegen_cpu
