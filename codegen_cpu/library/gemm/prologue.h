#pragma once

#include "codegen_cpu/library/gemm/step.h"

namespace braze::codegen_cpu {

/// Runs a GEMM's kernel on an operand that is not in memory. It computes a few lines into scratch,
/// multiplies them while they are in the cache, and goes on to the next.
class BoundPrologue {
 public:
  BoundPrologue(const OperandKernel& prologue, const GemmProblem& problem, const GemmKernel& kernel,
                GemmMethod method, std::span<const std::int64_t> symbols);

  [[nodiscard]] double cycles() const { return static_cast<double>(step_.work.cycles); }
  /// It comes before the kernel's own scratch.
  [[nodiscard]] std::size_t scratch_bytes() const { return lines_bytes_ + own_bytes_; }
  void run(const GemmKernel& kernel, Gemm gemm, const Blocking& blocking, Region region,
           const Frame& frame, std::byte* scratch) const;

 private:
  OperandKernel prologue_;
  BoundStep step_;
  BufferId buffer_;
  std::int64_t lines_;  ///< At a time.
  std::size_t lines_bytes_, own_bytes_;
};

}  // namespace braze::codegen_cpu
