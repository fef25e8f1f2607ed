#pragma once

#include "codegen_cpu/kernels/amx/attention.h"
#include "codegen_cpu/kernels/amx/gemm.h"
#include "codegen_cpu/kernels/kernels.h"

namespace braze::codegen_cpu::BRAZE_ISA {

/// `Registers` is Amx, or a model of it.
template <class Registers>
inline constexpr TileKernels kTileKernels{
    .int8 = kTileGemm<Registers, TileFormat<std::uint8_t>, std::uint8_t>,
    .bfloat16 = kTileGemm<Registers, TileFormat<bz::bf16>, bz::bf16>,
    .float16 = kTileGemm<Registers, TileFormat<bz::f16>, bz::f16>,
    .float32 = {kTileGemm<Registers, TileFormat<bz::bf16, 1>, float>,
                kTileGemm<Registers, TileFormat<bz::bf16, 2>, float>,
                kTileGemm<Registers, TileFormat<bz::bf16, 3>, float>},
    .attention = kTileAttention<Registers>};

}  // namespace braze::codegen_cpu::BRAZE_ISA
