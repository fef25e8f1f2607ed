#include "codegen_cpu/library/gemm/tile_model.h"

namespace braze::codegen_cpu {
namespace {

// Bytes of a packed line.
constexpr std::int64_t kLongestLine = 6 << 10;
constexpr std::int64_t kLineOfSeveral = 3 << 10;

constexpr std::int64_t kWidestBlock = 256;
/// Enough to multiply for as long as it takes to fetch the next weights.
constexpr std::int64_t kEnoughRows = 256;
constexpr std::int64_t kMostRows = 1024;
constexpr std::int64_t kKeptSums = 512;

// Cycles for each tile.

constexpr double kSumsCost = 50;
constexpr double kCopyCost = 40;
constexpr double kSplitCost = 70;  ///< For each term.
constexpr double kTransposeCost = 70;
constexpr double kGatherCost = 30;
// Cycles for each byte.
constexpr double kMemoryCost = 0.2;
constexpr double kUnhiddenMemoryCost = 0.04;
constexpr double kWarmReadCost = 0.08;

Blocking blocking_for(const GemmKernel& kernel, std::int64_t depth, std::int64_t rows,
                      std::int64_t columns) {
  const std::int64_t cache = cache_bytes();
  const std::int64_t strip = kernel.strip;
  const std::int64_t step_bytes = tile_line_bytes(kernel, 1);
  const bool is_deep = tile_line_bytes(kernel, depth) > kLongestLine;
  const std::int64_t channels = even_piece(
      depth, is_deep ? kLineOfSeveral / step_bytes * kernel.step_depth : depth + kernel.step_depth,
      kernel.step_depth);
  const std::int64_t line = tile_line_bytes(kernel, channels);
  const std::int64_t width = even_piece(columns, std::min(cache / 8 / line, kWidestBlock), strip);
  if (is_deep) {
    return {GemmMethod::Tiles, channels, width, even_piece(rows, kEnoughRows, strip),
            even_piece(columns, kKeptSums, width)};
  }
  // Weights that stay in the cache need no tall block of rows to repay their fetching.
  const bool keeps = columns * line <= cache * 3 / 8;
  const std::int64_t lines = !keeps             ? std::min(cache * 3 / 8 / line, kMostRows)
                             : width >= columns ? strip
                                                : std::min(cache / 4 / line, kEnoughRows);
  const std::int64_t height = even_piece(rows, lines, strip);
  return {GemmMethod::Tiles, channels, width, height,
          keeps && height < rows ? round_up(columns, width) : 0};
}

}  // namespace

Priced price_tiles(const GemmProblem& problem, const GemmKernel& kernel, bool is_prepacked,
                   std::int64_t rows, std::int64_t columns) {
  const Gemm& gemm = problem.gemm;
  const std::int64_t depth = gemm.channels * gemm.taps;
  const Blocking blocking = blocking_for(kernel, depth, rows, columns);
  const bool is_deep = blocking.channels < depth;
  const double down = real(divide_up(rows, kernel.strip / 2));
  const double across = real(divide_up(columns, kernel.strip / 2));
  const double steps = real(divide_up(depth, kernel.step_depth));
  const double terms = real(kernel.terms);
  const auto packing = [&](const Operand& operand, bool transposes) {
    return steps * terms *
           ((operand.dtype == DType::F32 ? kSplitCost : kCopyCost) +
            (transposes ? kTransposeCost : 0));
  };
  const Operand& left = problem.operands.a;
  const Operand& right = problem.operands.b;
  const double left_passes = is_deep ? real(divide_up(columns, blocking.kept)) : 1;
  const double right_passes =
      !is_deep && blocking.kept > 0 ? 1 : real(divide_up(rows, blocking.streamed));

  const double multiplying = down * across *
                             (steps * terms * (terms + 1) / 2 * kernel.tile_cycles +
                              real(divide_up(depth, blocking.channels)) * kSumsCost);
  const double packing_left = left_passes * down *
                              (packing(left, gemm.left_channel_stride != 1) +
                               (gemm.windows != nullptr ? steps * kGatherCost : 0));
  const double packing_right =
      is_prepacked ? 0 : right_passes * across * packing(right, gemm.right_channel_stride == 1);
  const double weight_bytes =
      right_passes * real(columns * (is_prepacked ? tile_line_bytes(kernel, depth)
                                                  : depth * byte_size(right.dtype)));
  const double reading_left = real(rows * gemm.channels * byte_size(left.dtype)) * kWarmReadCost;
  return {blocking,
          std::max(multiplying + packing_right, weight_bytes * kMemoryCost) +
              weight_bytes * kUnhiddenMemoryCost + packing_left + reading_left,
          reading_left};
}

}  // namespace braze::codegen_cpu
