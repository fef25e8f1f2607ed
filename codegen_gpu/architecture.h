#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "graph/dtype.h"

namespace braze {

/// The values of BZ_CORES in the prelude.
enum class MatrixCores : std::uint8_t { None, Mfma, WmmaGfx11, WmmaGfx12 };

/// What a group of AMD processors has in common.
struct GpuFamily {
  int wave = 64;
  MatrixCores cores = MatrixCores::None;
  int registers = 0;  ///< Vector registers for each lane of a SIMD.
  int register_granule = 0;
  int most_waves = 0;  ///< On a SIMD.
  int lds_bytes = 0;   ///< That four SIMDs share.
};

struct Architecture : GpuFamily {
  std::string id;  ///< The processor and any features: "gfx942:sramecc+:xnack-".

  [[nodiscard]] std::string processor() const { return id.substr(0, id.find(':')); }
  /// What multiplies matrices of this dtype, for people.
  [[nodiscard]] std::string_view multiplier(DType dtype) const;
  /// How many waves of a kernel fit on a SIMD, as far as vector registers and LDS decide.
  [[nodiscard]] int occupancy(int used_registers, std::int64_t used_lds_bytes, int threads) const;
};

/// An unknown processor or feature is ErrorKind::InvalidArgument.
Architecture parse_architecture(std::string_view id);

}  // namespace braze
