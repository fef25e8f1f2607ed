#pragma once

#include <string_view>
#include <vector>

#include "codegen_cpu/library/gemm/problem.h"

namespace braze::codegen_cpu {

/// A method, and whether a step of its own has packed the right operand for it.
struct GemmAlgorithm {
  GemmMethod method = GemmMethod::PackRight;
  bool prepacked = false;
  bool operator==(const GemmAlgorithm&) const = default;
};

/// When a step of its own could pack the right operand.
enum class Prepacking : std::uint8_t { Never, OnEachCall, Once };

/// For a choice that is made before the thread count is known, or that must not depend on it.
inline constexpr int kAssumedThreads = 2;

/// The cycles of all threads together.
double price_algorithm(const GemmProblem& problem, const GemmKernel& kernel,
                       GemmAlgorithm algorithm, Prepacking prepacking,
                       int threads = kAssumedThreads);

/// The algorithms for a problem that has rows, the cheapest first by a cost model. `threads` counts
/// only where all of them add in the same order, so that it changes no result.
std::vector<GemmAlgorithm> rank_algorithms(const GemmProblem& problem, const GemmKernel& kernel,
                                           Prepacking prepacking, int threads = kAssumedThreads);

/// How a GEMM is shared out. A unit of work is one region of one batch.
struct GemmPartition {
  Blocking blocking{};
  std::int64_t region_rows = 0;
  std::int64_t region_columns = 0;
  bool units_run_down = false;  ///< Consecutive units lie below each other, or else side by side.
  bool needs_long_ranges = false;
  double cycles = 0;  ///< Of all units together.
};

GemmPartition partition_gemm(const GemmProblem& problem, const GemmKernel& kernel,
                             GemmAlgorithm algorithm, int threads);

std::string_view name(GemmAlgorithm algorithm);
/// What the algorithm does, and where the cost model prefers it.
std::string_view describe(GemmAlgorithm algorithm);

}  // namespace braze::codegen_cpu
