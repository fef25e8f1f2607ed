#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "graph/storage.h"

namespace braze {

/// HIP needs fewer than 2^32 threads in a grid. A kernel with more blocks has a loop over them.
inline constexpr std::int64_t kMostBlocks = 1 << 22;

/// Every argument is 8 bytes.
struct KernelArgument {
  enum class Kind : std::uint8_t { Buffer, Number, Status, Scratch, Pass };

  Kind kind = Kind::Number;
  BufferId buffer = 0;
  Expr number = {};  ///< For a Buffer, bytes to skip.
};

struct GridSize {
  std::int64_t blocks = 0;
  std::int64_t lds_bytes = 0;
  std::int64_t scratch_bytes = 0;  ///< In device memory. With none, the Scratch argument is null.
  int passes = 1;                  ///< Launches, which count up the Pass argument.
};

/// One step as HIP, with all that it takes to launch it.
struct GpuKernel {
  std::string text;  ///< What follows the function's name. Repeated layers have the same.
  int threads = 0;
  std::vector<KernelArgument> arguments = {};
  std::function<GridSize(std::span<const std::int64_t> symbols)> grid = {};
  std::string kind = {};  ///< These two are for people.
  std::string schedule = {};
};

}  // namespace braze
