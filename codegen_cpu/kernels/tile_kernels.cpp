#include "codegen_cpu/kernels/tiles/avx512_bf16.h"
#include "codegen_cpu/kernels/tiles/kernels.h"

namespace braze::codegen_cpu::BRAZE_ISA {

constinit const TileKernels kAmxKernels = kTileKernels<Amx>;

constinit const TileKernels kAvx512Bf16Kernels{
    .bfloat16 = kTileGemm<Avx512Bf16Multiplier, TileFormat<bz::bf16>, bz::bf16>,
    .float32 = {kTileGemm<Avx512Bf16Multiplier, TileFormat<bz::bf16>, float>},
    .attention = kTileAttention<Avx512Bf16Multiplier>};

}  // namespace braze::codegen_cpu::BRAZE_ISA
