#include "codegen_gpu/emit/gemm_tiles.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "codegen_gpu/emit/kernel.h"

namespace braze::codegen_gpu {
namespace {

constexpr std::int64_t kLeastSplitDepth = 128;
constexpr std::int64_t kLeastSplits = 4;

/// In multiply-adds of one compute unit. None of these figures has been measured.
double estimated_cost(const GemmTile& tile, const GemmSize& size, int compute_units) {
  constexpr double kFetchingALine = 32;
  constexpr double kEpilogueAsDepth = 64;
  constexpr double kSecondPass = 1 << 20;
  const double tiles =
      size.batches * std::ceil(size.rows / tile.rows) * std::ceil(size.columns / tile.columns);
  const double depth =
      tile.splits ? static_cast<double>(depth_of_split(tile, std::llround(tiles),
                                                       std::llround(size.depth), compute_units))
                  : size.depth;
  const double rounds = std::ceil(tiles * std::ceil(size.depth / depth) / compute_units);
  return rounds * (tile.rows * tile.columns + kFetchingALine * (tile.rows + tile.columns)) *
             (depth + kEpilogueAsDepth) +
         (tile.splits ? kSecondPass : 0);
}

}  // namespace

std::int64_t GemmTile::lds_bytes(DType dtype) const {
  constexpr int kPadding = 16;
  return std::max(2 * (rows + columns) * (depth * byte_size(dtype) + kPadding),
                  rows / waves_down * (columns * 4 + kPadding));
}

std::int64_t depth_of_split(const GemmTile& tile, std::int64_t tiles, std::int64_t depth,
                            int compute_units) {
  const bool pays = tiles > 0 && tiles < compute_units && depth >= kLeastSplits * kLeastSplitDepth;
  const std::int64_t splits =
      pays ? std::min(2 * compute_units / tiles, depth / kLeastSplitDepth) : 1;
  return std::max<std::int64_t>(divided_up(depth, splits * tile.depth), 1) * tile.depth;
}

std::vector<GemmTile> rank_tiles(const GemmSize& size, DType dtype,
                                 const Architecture& architecture) {
  // Narrow waves would need twice the registers for the largest tile, so there are twice as many.
  const std::array<GemmTile, 5> shapes = {{{128, 128, architecture.wave == 64 ? 2 : 4, 2},
                                           {64, 64, 2, 2},
                                           {128, 32, 4, 1},
                                           {16, 64, 1, 4},
                                           {32, 32, 2, 2}}};
  std::vector<GemmTile> tiles;
  // A deeper round costs the same by the estimate, so only timing picks it.
  for (const int deeper : {1, 2}) {
    for (GemmTile tile : shapes) {
      tile.depth = deeper * (tile.rows == 128 && dtype == DType::F32 ? 16 : 32);
      if (tile.lds_bytes(dtype) > architecture.block_lds_bytes) continue;
      tiles.push_back(tile);
      tile.splits = true;
      if (estimated_cost(tile, size, architecture.compute_units) <
          estimated_cost(tiles.back(), size, architecture.compute_units)) {
        tiles.back() = tile;
      }
    }
  }
  std::ranges::stable_sort(tiles, {}, [&](GemmTile tile) {
    tile.depth = 1;
    return estimated_cost(tile, size, architecture.compute_units);
  });
  return tiles;
}

std::vector<GemmTile> rank_row_tiles(const GemmSize& size, const Architecture& architecture) {
  const double blocks = size.batches * size.rows * std::ceil(size.columns / kPackedColumns);
  // A thread takes a group of four columns at a time.
  const double wanted = std::min(architecture.enough_threads() / std::max(blocks, 1.0),
                                 size.depth / kSmallestGroup * kPackedColumns / 4);
  std::vector<GemmTile> tiles;
  for (int threads = 64; threads <= 512; threads *= 2)
    tiles.push_back({1, kPackedColumns, 1, threads / architecture.wave});
  std::ranges::stable_sort(tiles, {}, [&](const GemmTile& tile) {
    return std::abs(std::log(tile.waves_across * architecture.wave / wanted));
  });
  return tiles;
}

}  // namespace braze::codegen_gpu
