#pragma once

#include <vector>

#include "codegen_cpu/kernels/kernels.h"

// The kernels that need VNNI or AMX, with models of those instructions, for hosts that lack them.

namespace braze::codegen_cpu {

// clang-format off
namespace modelled_sse42 { extern const GemmKernel kVnniKernel; extern const TileKernels kAmxKernels; }
namespace modelled_avx512 { extern const GemmKernel kVnniKernel; extern const TileKernels kAmxKernels; }
// clang-format on

struct TileVariant {
  const char* name;
  const TileKernels* kernels;
  const GemmKernel* plain;
  bool has_float16;
};

inline std::vector<TileVariant> tile_variants() {
  const GemmKernel* wide = &avx512::kFloatKernels.gemm;
  std::vector<TileVariant> variants{
      {"a small model", &modelled_sse42::kAmxKernels, &sse42::kFloatKernels.gemm, true}};
  if (__builtin_cpu_supports("avx512bf16") != 0) {
    variants.push_back({"a model at full size", &modelled_avx512::kAmxKernels, wide, true});
    variants.push_back({"AVX512-BF16", &avx512::kAvx512Bf16Kernels, wide, false});
  }
  if (host_has_amx(codegen::Isa::Avx512)) {
    variants.push_back(
        {"the host", &avx512::kAmxKernels, wide, host_has_amx_float16(codegen::Isa::Avx512)});
  }
  return variants;
}

}  // namespace braze::codegen_cpu
