#include "codegen_cpu/kernels/amx/kernels.h"

namespace braze::codegen_cpu::BRAZE_ISA {

constinit const TileKernels kAmxKernels = kTileKernels<Amx>;

}  // namespace braze::codegen_cpu::BRAZE_ISA
