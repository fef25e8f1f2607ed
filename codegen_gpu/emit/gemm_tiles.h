#pragma once

#include <cstdint>
#include <vector>

#include "codegen_gpu/driver/architecture.h"
#include "graph/ir/graph.h"

namespace braze::codegen_gpu {

/// What one block of a GEMM does.
struct GemmTile {
  int rows, columns, waves_down, waves_across;
  int depth = 0;        ///< Of one round through LDS.
  bool splits = false;  ///< Whether several blocks may share the tile's depth (split-K).

  [[nodiscard]] std::int64_t lds_bytes(DType dtype) const;
};

struct GemmSize {
  double batches, rows, columns, depth;
};

/// The tiles that fit this GPU, with the one that is estimated to be fastest first.
std::vector<GemmTile> rank_tiles(const GemmSize& size, DType dtype,
                                 const Architecture& architecture);

/// Whether each row is better off reading the packed weights by itself than in a matrix core.
inline bool is_row_by_row(const node::QuantizedMatmul& settings, const Expr& rows) {
  // The rows of a token go to different experts anyway.
  return provably_le(rows, settings.is_grouped ? 8 : 4);
}

/// Tiles of one row and one panel for such a matmul, in the same order. Their waves share the
/// depth.
std::vector<GemmTile> rank_row_tiles(const GemmSize& size, const Architecture& architecture);

/// The part of the depth that each block does, if there are `tiles` in all and they may be split.
std::int64_t depth_of_split(const GemmTile& tile, std::int64_t tiles, std::int64_t depth,
                            int compute_units);

}  // namespace braze::codegen_gpu
