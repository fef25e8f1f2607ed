#include "codegen_gpu/driver/architecture.h"

#include <algorithm>

namespace braze::codegen_gpu {

std::string_view Architecture::multiplier(DType dtype) const {
  if (cores == MatrixCores::Mfma) return "MFMA";
  if (cores == MatrixCores::None || !is_half(dtype)) return "FMA";
  return cores == MatrixCores::Mma ? "MMA" : "WMMA";
}

int Architecture::occupancy(int used_registers, std::int64_t used_lds_bytes, int threads) const {
  constexpr int kSimds = 4;
  const int granules = std::max((used_registers + register_granule - 1) / register_granule, 1);
  const std::int64_t blocks = unit_lds_bytes / std::max<std::int64_t>(used_lds_bytes, 1);
  const std::int64_t by_lds = (blocks * (threads / wave) + kSimds - 1) / kSimds;
  return static_cast<int>(
      std::min<std::int64_t>({most_waves, registers / (granules * register_granule), by_lds}));
}

}  // namespace braze::codegen_gpu
