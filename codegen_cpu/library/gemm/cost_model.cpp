#include "codegen_cpu/library/gemm/cost_model.h"

#include <algorithm>
#include <array>

#include "codegen_cpu/library/gemm/pricing.h"
#include "codegen_cpu/library/gemm/tile_model.h"
#include "runtime/team.h"

namespace braze::codegen_cpu {
namespace {

using enum GemmMethod;

constexpr std::int64_t kChannelGranule = 16;
constexpr std::int64_t kDeepestBlock = 1024;
/// A strip is copied again for each block of panels, and a shallow block can be wide.
constexpr std::int64_t kDeepestCopiedStrip = 256;
constexpr std::int64_t kManyRows = 512;
constexpr std::int64_t kWidestBlock = 288;
/// The streamed operand is read again for each block of panels, so this much of it at a time.
constexpr std::int64_t kStreamedFloats = 1 << 20;
constexpr std::int64_t kStreamingColumns = 2048;
constexpr std::int64_t kDepthwiseColumns = 192;
constexpr std::int64_t kDepthwiseFloats = 2048;
constexpr std::int64_t kIntegerRows = 204;
constexpr std::int64_t kIntegerColumns = 64;
constexpr std::int64_t kIntegerLeftBytes = 3 << 17;
/// With fewer, the filters that Winograd transforms on each call outweigh the images.
constexpr std::int64_t kFewestTilesOnEachCall = 32;

// Cycles for each element.
constexpr double kTransposeCost = 0.35;
constexpr double kCopyCost = 0.12;
constexpr double kMemoryCost = 1.15;   ///< From memory, which arithmetic can hide.
constexpr double kWarmReadCost = 0.3;  ///< From another core or the last-level cache.
constexpr double kHiddenReadCost = 0.1;
constexpr double kTravelCost = 1;  ///< Written by one core over a line of another, and read back.
// Cycles for each vector.
constexpr double kTransformCost = 4;
constexpr double kSegmentCost = 6;

/// A block of panels gets a quarter of the second-level cache, as the next is fetched meanwhile.
std::int64_t block_elements(int bytes) { return cache_bytes() / 4 / bytes; }

class RegionModel {
 public:
  RegionModel(const GemmProblem& problem, const GemmKernel& kernel, GemmAlgorithm algorithm)
      : problem_(problem),
        gemm_(problem.gemm),
        kernel_(kernel),
        algorithm_(algorithm),
        depth_(gemm_.channels * gemm_.taps),
        block_(block_elements(problem.result_bytes())) {}

  [[nodiscard]] Priced operator()(std::int64_t rows, std::int64_t columns) const {
    if (algorithm_.method == PackRight) return blocked(columns, rows);
    if (algorithm_.method == PackLeft) return blocked(rows, columns);
    if (algorithm_.method == Depthwise) return depthwise(rows, columns);
    if (algorithm_.method == DepthwiseGradient) {
      return {{DepthwiseGradient, depth_, even_piece(rows, kDepthwiseColumns, kernel_.lanes), 0},
              real(depth_) * (vectors(rows) * real(columns + 4) + kSegmentCost)};
    }
    if (algorithm_.method == Tiles)
      return price_tiles(problem_, kernel_, algorithm_.prepacked, rows, columns);
    if (algorithm_.method == Integer) return integer(rows, columns);
    if (tile_side(algorithm_.method) > 0) return winograd(rows, columns);
    return {{algorithm_.method, gemm_.channels, even_piece(columns, kStreamingColumns, 16), rows},
            real(depth_ * columns) * kWarmReadCost};
  }

 private:
  [[nodiscard]] double vectors(std::int64_t count) const {
    return real(divide_up(count, kernel_.lanes));
  }

  [[nodiscard]] bool copies_strips() const {
    return algorithm_.method == PackRight && gemm_.left_channel_stride != 1;
  }

  [[nodiscard]] Blocking blocking_for(std::int64_t packed, std::int64_t streamed) const {
    const std::int64_t deepest =
        std::min(copies_strips() ? kDeepestCopiedStrip : kDeepestBlock, block_ / kernel_.panel);
    const std::int64_t channels =
        std::min(even_piece(gemm_.channels, deepest / gemm_.taps, kChannelGranule), gemm_.channels);
    const std::int64_t share = algorithm_.method == PackLeft || copies_strips() ? 3 : 1;
    const std::int64_t room = share * block_;
    const std::int64_t width =
        even_piece(packed, std::min(room / (channels * gemm_.taps), kWidestBlock), kernel_.panel);
    // Sums outlive a block of channels, so they have to fit in the cache as well.
    std::int64_t lines =
        channels < gemm_.channels ? (copies_strips() ? room : block_) / width : streamed;
    if (width < packed) lines = std::min(lines, std::max(kStreamedFloats / depth_, kManyRows));
    return {algorithm_.method, channels, width,
            even_piece(streamed, lines + kernel_.strip - 1, kernel_.strip)};
  }

  [[nodiscard]] Priced blocked(std::int64_t packed, std::int64_t streamed) const {
    const Blocking blocking = blocking_for(packed, streamed);
    const bool packs_left = algorithm_.method == PackLeft;
    const double depth = real(depth_);
    const double lanes = real(round_up(packed, kernel_.lanes));
    const double lines = real(streamed);
    const double narrow = packed <= kernel_.lanes ? 1.3 : 1;  // Too many loads for each product.
    const double multiplying =
        vectors(packed) * lines * (depth * narrow + real(gemm_.taps) * kSegmentCost) / 2;
    const bool transposes =
        packs_left ? gemm_.left_channel_stride == 1 : gemm_.right_column_stride != 1;
    const double copying =
        copies_strips() ? lines * depth * kWarmReadCost * real(divide_up(packed, blocking.packed))
                        : 0;
    const double packing = algorithm_.prepacked
                               ? 0
                               : lanes * depth * (transposes ? kTransposeCost : kWarmReadCost) *
                                     real(divide_up(streamed, blocking.streamed));
    const double rows = packs_left ? lanes : lines;
    const double columns = packs_left ? lines : lanes;
    const double reading = (rows * real(gemm_.channels) * kWarmReadCost) +
                           (columns * depth * (packs_left ? kWarmReadCost : kHiddenReadCost));
    const double finishing = lanes * lines * (kCopyCost + (packs_left ? 4 * kTransposeCost : 0));
    return {blocking, multiplying + packing + copying + reading + finishing, reading};
  }

  [[nodiscard]] Priced integer(std::int64_t rows, std::int64_t columns) const {
    const std::int64_t lines =
        even_piece(rows, std::min(kIntegerLeftBytes / depth_, kIntegerRows), kernel_.strip / 2);
    const double width = real(round_up(columns, kernel_.panel));
    const double weights =
        width * real(divide_up(rows, lines)) * (algorithm_.prepacked ? kCopyCost : kTransposeCost);
    return {{Integer, gemm_.channels, kIntegerColumns, lines},
            real(depth_) * (real(rows) * (width / real(2 * kernel_.panel) + kCopyCost) + weights)};
  }

  [[nodiscard]] Priced depthwise(std::int64_t rows, std::int64_t columns) const {
    const std::int64_t width = even_piece(columns, kDepthwiseColumns, kernel_.panel);
    const double filtering = real(rows) * (vectors(columns) + 2) * real(depth_ + 8);
    return {{Depthwise, 1, width, std::max<std::int64_t>(kDepthwiseFloats / width / 56 * 56, 56)},
            filtering + (real(depth_ * columns) *
                         (algorithm_.prepacked ? kHiddenReadCost : kTransposeCost))};
  }

  [[nodiscard]] Priced winograd(std::int64_t tiles, std::int64_t columns) const {
    const std::int64_t span = tile_side(algorithm_.method) + 2;
    const std::int64_t together = even_piece(tiles, kernel_.strip, 4);
    const double weights = real(gemm_.channels) * vectors(columns) * real(kernel_.lanes);
    const double multiplying = real(tiles * (gemm_.channels + 8)) * vectors(columns) / 2;
    const double fetching = weights * kHiddenReadCost * real(divide_up(tiles, together));
    const double transforming =
        real(tiles) * (vectors(gemm_.channels) + vectors(columns)) * kTransformCost;
    return {{algorithm_.method, gemm_.channels, kernel_.panel, together},
            real(span * span) *
                (std::max(multiplying + fetching, weights * kMemoryCost) + transforming)};
  }

  const GemmProblem& problem_;
  const Gemm& gemm_;
  const GemmKernel& kernel_;
  GemmAlgorithm algorithm_;
  std::int64_t depth_;
  std::int64_t block_;
};

std::vector<GemmAlgorithm> possible_algorithms(const GemmProblem& problem, Prepacking prepacking) {
  const Gemm& gemm = problem.gemm;
  const bool once = prepacking == Prepacking::Once;
  if (problem.uses_tiles) return {{Tiles, once}};
  if (problem.is_integer) return {{Integer, once}};
  if (gemm.right_windows != nullptr)
    return {{problem.is_depthwise ? DepthwiseGradient : PackRight, false}};
  if (problem.is_depthwise) return {{Depthwise, once}};
  const bool columns_are_contiguous = gemm.right_channel_stride == 1 || gemm.taps > 1;
  if (problem.rows <= GemmKernel::kMostStreamingRows && gemm.windows == nullptr &&
      gemm.left_channel_stride == 1 && !gemm.has_pairs) {
    // Packing would not make the one pass over the weights any faster.
    return {{columns_are_contiguous ? DotProducts : ScaledRows, false}};
  }
  // Packing widens, and a packed copy would undo what narrow weights save.
  if (gemm.right_format != WeightFormat::F32) return {{PackRight, false}};
  std::vector<GemmAlgorithm> algorithms{{PackRight, once}};
  if (columns_are_contiguous) algorithms.push_back({PackLeft, false});
  if (!problem.fits_winograd || prepacking == Prepacking::Never) return algorithms;
  if (once || problem.rows_for(Winograd2) >= kFewestTilesOnEachCall)
    algorithms.push_back({Winograd2, true});
  // The larger tiles round a few times worse than a direct sum, and not within a window.
  if (once && problem.may_spread_error()) algorithms.push_back({Winograd4, true});
  return algorithms;
}

/// One partition of a GEMM: `parts` pieces along one axis, and granules along the other.
struct Sharing {
  GemmPartition choice;
  double time = 0;
};

Sharing price_sharing(const GemmProblem& problem, const RegionModel& model, GemmPartition choice,
                      std::int64_t rows, int threads) {
  constexpr std::int64_t kChunks = 16;
  constexpr double kToleratedLoss = 1.15;
  const std::int64_t columns = problem.gemm.columns;
  const std::int64_t down = divide_up(rows, choice.region_rows);
  const std::int64_t across = divide_up(columns, choice.region_columns);
  const std::int64_t in_line = choice.units_run_down ? down : across;
  const auto price = [&](std::int64_t units) {
    const std::int64_t joined = std::min(units, in_line);
    auto priced =
        model(std::min(choice.region_rows * (choice.units_run_down ? joined : 1), rows),
              std::min(choice.region_columns * (choice.units_run_down ? 1 : joined), columns));
    priced.cycles *= real(units) / real(joined);
    priced.first_reads *= real(units) / real(joined);
    return priced;
  };
  const std::int64_t share = divide_up(problem.batches * down * across, threads);
  const std::int64_t chunk = std::max<std::int64_t>(share / kChunks, 1);
  const auto [blocking, time, first_reads] = price(share);
  const Priced part = price(chunk);
  choice.blocking = blocking;
  choice.cycles = time * threads;
  choice.needs_long_ranges = (part.cycles - part.first_reads) * real(share) >
                             kToleratedLoss * (time - first_reads) * real(chunk);
  // The steps around this one share out rows, so results in other cores' rows must travel.
  const double sharing_a_row =
      choice.units_run_down ? real(across) : real(threads) / real(problem.batches * down);
  const double travelling = real(problem.batches * problem.rows * columns) / threads *
                            std::max(1 - 1 / sharing_a_row, 0.0);
  // Cores differ in speed, so work that cannot be passed on takes a little longer.
  return {choice, (choice.needs_long_ranges && threads > 1 ? time * 1.02 : time) +
                      travelling * kTravelCost};
}

}  // namespace

GemmPartition partition_gemm(const GemmProblem& problem, const GemmKernel& kernel,
                             GemmAlgorithm algorithm, int threads) {
  const RegionModel model(problem, kernel, algorithm);
  const std::int64_t rows = problem.rows_for(algorithm.method);
  const std::int64_t columns = problem.gemm.columns;
  const bool streams = algorithm.method == DotProducts || algorithm.method == ScaledRows;
  const bool has_rows_in_lanes =
      algorithm.method == PackLeft || algorithm.method == DepthwiseGradient;
  std::int64_t row_step = has_rows_in_lanes ? kernel.lanes : kernel.strip / 2;
  if (tile_side(algorithm.method) > 0) row_step = 4;
  if (algorithm.method == Depthwise) {
    row_step = std::min(problem.gemm.windows->sizes[Windows::kAxes - 1], kManyRows);
  }
  const std::int64_t column_step = streams                        ? kChannelGranule
                                   : algorithm.method == PackLeft ? kernel.strip
                                                                  : kernel.panel;

  threads = useful_threads(as_cycles(model(rows, columns).cycles * real(problem.batches)), threads);
  Sharing best = price_sharing(problem, model, {.region_rows = rows, .region_columns = column_step},
                               rows, threads);
  for (int parts = 1; parts <= threads && !streams; ++parts) {
    if (threads % parts != 0) continue;
    for (const GemmPartition& cut :
         {GemmPartition{.region_rows = round_up(divide_up(rows, parts), row_step),
                        .region_columns = column_step},
          GemmPartition{.region_rows = row_step,
                        .region_columns = round_up(divide_up(columns, parts), column_step),
                        .units_run_down = true}}) {
      const Sharing candidate = price_sharing(problem, model, cut, rows, threads);
      if (candidate.time < best.time) best = candidate;
    }
  }
  return best.choice;
}

double price_algorithm(const GemmProblem& problem, const GemmKernel& kernel,
                       GemmAlgorithm algorithm, Prepacking prepacking, int threads) {
  const bool packs_each_call = algorithm.prepacked && prepacking != Prepacking::Once;
  return partition_gemm(problem, kernel, algorithm, threads).cycles +
         (packs_each_call ? real(problem.all_packed_floats(algorithm.method, kernel)) * kMemoryCost
                          : 0);
}

std::vector<GemmAlgorithm> rank_algorithms(const GemmProblem& problem, const GemmKernel& kernel,
                                           Prepacking prepacking, int threads) {
  // Otherwise packing the left operand reorders the taps, or changes the depth of a block.
  if (problem.gemm.taps > 1 || problem.gemm.left_channel_stride != 1) threads = kAssumedThreads;
  std::vector<GemmAlgorithm> algorithms = possible_algorithms(problem, prepacking);
  std::ranges::stable_sort(algorithms, {}, [&](GemmAlgorithm algorithm) {
    return price_algorithm(problem, kernel, algorithm, prepacking, threads);
  });
  return algorithms;
}

std::string_view name(GemmAlgorithm algorithm) {
  constexpr std::array kNames = {
      "packed right", "packed left",  "dot products", "scaled rows",        "depthwise",
      "Winograd 2x2", "Winograd 4x4", "integers",     "depthwise gradient", "tiles"};
  if (algorithm == GemmAlgorithm{PackRight, true}) return "frozen weights";
  return kNames.at(static_cast<std::size_t>(algorithm.method));
}

std::string_view describe(GemmAlgorithm algorithm) {
  constexpr std::array kReasons = {
      "register tiles on the packed right operand, which is the cheaper one to pack",
      "register tiles on the packed left operand, so that the right one is read where it lies",
      "streaming dot products, as there are few rows",
      "streaming scaled rows, as there are few rows",
      "depthwise, with channels in the lanes",
      "Winograd on 2x2 tiles, which needs 4/9 of the multiplications",
      "Winograd on 4x4 tiles, which needs 1/4 of the multiplications",
      "register tiles of 8-bit integers, with exact sums",
      "depthwise, with channels in the lanes",
      "packed tiles, with weights that are packed block by block"};
  if (algorithm == GemmAlgorithm{Tiles, true}) return "packed tiles on frozen weights, packed once";
  if (algorithm == GemmAlgorithm{PackRight, true})
    return "register tiles on frozen weights, packed once";
  return kReasons.at(static_cast<std::size_t>(algorithm.method));
}

}  // namespace braze::codegen_cpu
