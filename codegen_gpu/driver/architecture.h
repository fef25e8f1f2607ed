#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "graph/ir/dtype.h"
#include "support/namespaces.h"

namespace braze::codegen_gpu {

/// The values of BZ_CORES in the prelude.
enum class MatrixCores : std::uint8_t { None, Mfma, WmmaGfx11, WmmaGfx12, Mma };

/// What code generation needs to know of a GPU. A driver fills it in from the device, or, for a
/// target that is only named, as for a usual card of that kind.
struct Architecture {
  int wave = 64;
  MatrixCores cores = MatrixCores::None;
  /// Each has four SIMDs, and runs whole blocks.
  int compute_units = 0;
  int unit_lds_bytes = 0;
  int block_lds_bytes = 0;  ///< The most that one block can have.
  int registers = 0;        ///< Vector registers for each lane of a SIMD.
  int register_granule = 0;
  int most_waves = 0;  ///< On a SIMD.
  /// A load or store of several elements faults unless its address is a multiple of its size.
  bool needs_aligned_vectors = false;
  std::string id = {};  ///< The processor and any features: "gfx942:sramecc+:xnack-", "sm_90".

  [[nodiscard]] std::string processor() const { return id.substr(0, id.find(':')); }
  /// About as many threads as hide the latency of memory.
  [[nodiscard]] double enough_threads() const { return 1024.0 * compute_units; }
  [[nodiscard]] bool has_tf32() const { return cores == MatrixCores::Mma; }
  /// What multiplies matrices of this dtype, for people.
  [[nodiscard]] std::string_view multiplier(DType dtype) const;
  /// How many waves of a kernel fit on a SIMD, as far as vector registers and LDS decide.
  [[nodiscard]] int occupancy(int used_registers, std::int64_t used_lds_bytes, int threads) const;
};

}  // namespace braze::codegen_gpu
