#pragma once

#include <span>
#include <string>
#include <vector>

#include "codegen_gpu/kernel.h"
#include "lowering/code_writer.h"
#include "lowering/detached_kernel.h"

namespace braze {

using Contents = std::function<void()>;

/// A variable of the generated code that counts from 0 to `extent`, in steps of `lanes`.
struct Counter {
  std::string name;
  Expr extent;
  std::int64_t lanes = 1;
};

/// How many combinations of values the counters have.
Expr combinations(std::span<const Counter> counters);

/// Writes a kernel's body, and collects the parameters that it needs.
class KernelWriter : public CodeWriter {
 public:
  explicit KernelWriter(int threads) : CodeWriter(1), threads_(threads) {}

  void add_parameter(std::string declaration, KernelArgument argument);
  /// A pointer to the tensor's first element, as `type` or else as its own.
  void add_tensor(const std::string& name, const TensorRef& tensor, std::string_view type = {});
  /// The buffers bK that are not Local, and the numbers faultK. Returns a condition on which the
  /// kernel may write: one that changes an input must not do so after a fault.
  std::string add_accesses(const DetachedKernel& detached, const Program& program);

  /// Writes `contents` for each value of `block` below `blocks`. With `has_own_limit`, the grid may
  /// be smaller than that even below kMostBlocks.
  void for_each_block(const Expr& blocks, bool has_own_limit, const Contents& contents);
  /// Declares the counters, with their combination number `index`. The last changes fastest.
  void decode(std::span<const Counter> counters, std::string_view index);
  /// Writes `contents` with `active` as the lanes of a vector that has `count` elements left.
  void with_lanes(int lanes, bool is_ragged, std::string_view count, const Contents& contents);

  /// Also declares the symbols that the body uses.
  GpuKernel finish() &&;

 private:
  int threads_;
  std::vector<std::string> declarations_;
  std::vector<KernelArgument> arguments_;
};

}  // namespace braze
