#include "lowering/from_graph/chunking.h"

#include <algorithm>
#include <cmath>

namespace braze::lowering {
namespace {

/// The chunks of a reduction do not depend on the thread count, so neither does its result.
constexpr double kLeastChunks = 4;
constexpr double kChunkElements = 16384;
constexpr double kFewRows = 16;
/// Adjacent columns are reduced together, so about this many count as one row.
constexpr double kColumnsPerRow = 32;

constexpr std::int64_t kLeastBlockRows = 8;
constexpr std::int64_t kUsualBlockRows = 16;
/// Each block leaves a row of results, so it may grow by this much to reach kLongBlockRows.
constexpr std::int64_t kBlockGrowth = 4;
constexpr std::int64_t kLongBlockRows = 64;

/// A divisor of `rows` that leaves enough blocks, each small enough for the cache.
std::optional<std::int64_t> block_rows(std::int64_t rows, double columns, const Tuning& tuning) {
  const auto fitting = static_cast<std::int64_t>(kChunkElements / columns);
  const std::int64_t grown = std::clamp(kBlockGrowth * fitting, kUsualBlockRows, kLongBlockRows);
  const std::int64_t most =
      std::min(std::max(fitting, grown), rows / static_cast<std::int64_t>(tuning.enough_rows));
  for (std::int64_t block = most; block >= std::max(kLeastBlockRows, most / 4); --block) {
    if (rows % block == 0) return block;
  }
  return std::nullopt;
}

struct Problem {
  const Shape& shape;
  const Estimates& estimates;
  std::vector<int> combined = {};  ///< The axes that are not parallel, outermost first.
  int innermost = 0;
  double results = 1;
  double terms = 1;  ///< Of each result.
  bool is_scan = false;
  bool by_columns = false;  ///< Neighbours in memory belong to different results.
  bool is_one_run = true;   ///< All of `combined` are outside the other axes.

  [[nodiscard]] Expr extent_of(std::span<const int> axes) const {
    Expr extent = 1;
    for (const int axis : axes) extent *= shape[axis];
    return extent;
  }
};

std::optional<Chunks> chunks_for_cpu(const Problem& problem, const Tuning& tuning) {
  const double elements = problem.results * problem.terms;
  if (problem.is_scan || elements < kLeastChunks * kChunkElements) return std::nullopt;
  // Sums of columns are done in blocks of rows, so that they can join a kernel that makes rows.
  if (problem.by_columns && problem.is_one_run) {
    const std::int64_t rows = problem.extent_of(problem.combined).as_constant().value_or(0);
    if (const auto block = block_rows(rows, problem.results, tuning))
      return Chunks{problem.combined, *block};
  }
  if (problem.results / (problem.by_columns ? kColumnsPerRow : 1) >= kFewRows) return std::nullopt;
  // Each chunk leaves a copy of the results, which should be a small part of what it reads.
  const double chunk_elements = std::max(kChunkElements, kColumnsPerRow * problem.results);
  // The outermost axis that is long enough, so that each chunk is a long run of memory.
  for (const int axis : problem.combined) {
    const double extent = problem.estimates.size(problem.shape[axis]);
    const double chunk = std::max(std::ceil(chunk_elements * extent / elements), 1.0);
    if (extent >= kLeastChunks * chunk) return Chunks{{axis}, static_cast<std::int64_t>(chunk)};
  }
  return std::nullopt;
}

/// A multiple of `unit` near `size`. One that divides `extent` saves the kernel for what is left.
std::int64_t near_divisor(const Expr& extent, double size, std::int64_t unit) {
  const auto units = static_cast<std::int64_t>(std::ceil(size / static_cast<double>(unit)));
  for (std::int64_t gap = 0; extent.is_constant() && gap <= units / 2; ++gap) {
    for (const std::int64_t candidate : {units + gap, units - gap}) {
      if (extent.constant_term() % (candidate * unit) == 0) return candidate * unit;
    }
  }
  return units * unit;
}

std::optional<Chunks> chunks_for_gpu(const Problem& problem, const Tuning& tuning) {
  constexpr double kThreadsPerBlock = 128;
  constexpr double kLeastBlockElements = 2048;
  constexpr double kLeastColumnTerms = 32;
  /// Below this many of the smallest chunks, the further kernel costs more than they gain.
  constexpr double kLeastGpuChunks = 8;
  constexpr std::int64_t kVector = 8;
  // A column of a scan has one thread, and that of a reduction several.
  const double results_in_block = std::min(problem.results, !problem.by_columns ? 1.0
                                                            : problem.is_scan   ? 1024.0
                                                                                : 128.0);
  const double wanted =
      tuning.gpu_threads / kThreadsPerBlock / (problem.results / results_in_block);
  const double least = problem.by_columns && problem.is_scan
                           ? std::max(kLeastColumnTerms, std::sqrt(problem.terms))
                           : std::max(kLeastColumnTerms, kLeastBlockElements / results_in_block);
  if (wanted < kLeastChunks || problem.terms < kLeastGpuChunks * least) return std::nullopt;
  const double count = std::min(wanted, problem.terms / least);

  std::vector<int> axes = problem.combined;
  if (!problem.by_columns || !problem.is_one_run) {
    // The outermost axis that gives about enough chunks, or else the longest.
    const auto chunks_along = [&](int axis) {
      return std::min(problem.estimates.size(problem.shape[axis]), count / 2);
    };
    axes = {std::ranges::max(problem.combined, {}, chunks_along)};
  }
  const Expr extent = problem.extent_of(axes);
  const double size = problem.estimates.size(extent);
  const std::int64_t chunk =
      near_divisor(extent, size / count, axes.back() == problem.innermost ? kVector : 1);
  if (size < kLeastChunks * static_cast<double>(chunk)) return std::nullopt;
  return Chunks{std::move(axes), chunk};
}

}  // namespace

std::optional<Chunks> choose_chunks(const Shape& shape, std::span<const Loop::Kind> kinds,
                                    AxisOrder order, const Estimates& estimates,
                                    const Tuning& tuning) {
  std::erase_if(order, [&](int axis) { return shape[axis] == 1; });
  Problem problem{shape, estimates};
  for (const int axis : order) {
    const bool is_combined = kinds[axis] != Loop::Kind::Parallel;
    if (is_combined) problem.combined.push_back(axis);
    (is_combined ? problem.terms : problem.results) *= estimates.size(shape[axis]);
    problem.is_scan |= kinds[axis] == Loop::Kind::Serial;
    problem.is_one_run &= !(is_combined && problem.by_columns);
    problem.by_columns = !is_combined;
    problem.innermost = axis;
  }
  if (problem.combined.empty() || is_empty(shape)) return std::nullopt;
  return tuning.gpu_threads > 0 ? chunks_for_gpu(problem, tuning) : chunks_for_cpu(problem, tuning);
}

}  // namespace braze::lowering
