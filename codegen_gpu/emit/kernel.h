#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "graph/ir/storage.h"

namespace braze::codegen_gpu {

/// HIP needs fewer than 2^32 threads in a grid. A kernel with more blocks has a loop over them.
inline constexpr std::int64_t kMostBlocks = 1 << 22;

/// Every argument is 8 bytes.
struct KernelArgument {
  enum class Kind : std::uint8_t { Buffer, Number, Status, Scratch, Blocks, OfPass };

  Kind kind = Kind::Number;
  BufferId buffer = 0;
  Expr number = {};  ///< For a Buffer, bytes to skip. For OfPass, a position in Pass::numbers.
};

/// One launch. Blocks cannot wait for each other, so work that they must combine takes another.
struct Pass {
  std::int64_t blocks = 0;
  std::vector<std::int64_t> numbers = {};
  std::int64_t most_at_once = kMostBlocks;  ///< The others follow in rounds.
};

struct Grid {
  std::vector<Pass> passes;
  std::int64_t lds_bytes = 0;
  std::int64_t scratch_bytes = 0;  ///< In device memory. With none, the Scratch argument is null.
};

/// One step as a kernel, with all that it takes to launch it.
struct GpuKernel {
  std::string text;  ///< What follows the function's name. Repeated layers have the same.
  int threads = 0;
  std::vector<KernelArgument> arguments = {};
  std::function<Grid(std::span<const std::int64_t> symbols)> grid = {};
  std::string kind = {};  ///< These two are for people.
  std::string schedule = {};
};

inline std::int64_t divided_up(std::int64_t count, std::int64_t size) {
  return (count + size - 1) / size;
}

}  // namespace braze::codegen_gpu
