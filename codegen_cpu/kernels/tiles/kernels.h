#pragma once

#include "codegen_cpu/kernels/kernels.h"
#include "codegen_cpu/kernels/tiles/amx.h"
#include "codegen_cpu/kernels/tiles/attention.h"
#include "codegen_cpu/kernels/tiles/gemm.h"
#include "codegen_cpu/kernels/tiles/quantized.h"

namespace braze::codegen_cpu::BRAZE_ISA {

/// `Registers` is Amx, or a model of it.
template <class Registers, class Multiplier = AmxMultiplier<Registers>>
inline constexpr TileKernels kTileKernels{
    .int8 = kTileGemm<Multiplier, TileFormat<std::uint8_t>, std::uint8_t>,
    .bfloat16 = kTileGemm<Multiplier, TileFormat<bz::bf16>, bz::bf16>,
    .float16 = kTileGemm<Multiplier, TileFormat<bz::f16>, bz::f16>,
    .float32 = {kTileGemm<Multiplier, TileFormat<bz::bf16, 1>, float>,
                kTileGemm<Multiplier, TileFormat<bz::bf16, 2>, float>,
                kTileGemm<Multiplier, TileFormat<bz::bf16, 3>, float>},
    .attention = kTileAttention<Multiplier>,
    .quantized = {QuantizedTiles<Multiplier>::scratch_bytes, QuantizedTiles<Multiplier>::run}};

}  // namespace braze::codegen_cpu::BRAZE_ISA
