#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "lowering/ir/loop_ir.h"

namespace braze::lowering {

/// Guesses of sizes and costs, for heuristics only.
class Estimates {
 public:
  explicit Estimates(std::vector<std::int64_t> hints);

  [[nodiscard]] double size(const Expr& expr) const;
  [[nodiscard]] double elements(const Shape& shape) const;
  [[nodiscard]] double iterations(std::span<const Loop> loops) const;
  /// How often the kernel's stages run their bodies, in all.
  [[nodiscard]] double work(const Kernel& kernel) const;
  /// How far `offset` moves, either way, when `variable` goes from 0 to 1.
  [[nodiscard]] double step(const Expr& offset, const Expr& variable) const;

 private:
  std::vector<std::int64_t> sizes_;
};

}  // namespace braze::lowering
