#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "codegen/code_writer.h"
#include "codegen_gpu/emit/kernel.h"
#include "lowering/ir/detached_kernel.h"

namespace braze::codegen_gpu {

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

  void add_parameter(std::string_view type, std::string_view name, KernelArgument argument);
  /// An int64 for each of Pass::numbers.
  void add_pass_numbers(std::initializer_list<std::string_view> names);
  /// A pointer to the tensor's first element, as `type` or else as its own.
  void add_tensor(const std::string& name, const TensorRef& tensor, std::string_view type = {});
  /// The buffers bK that are not Local, and the numbers faultK.
  void add_accesses(const DetachedKernel& detached);

  /// Writes `contents` for each value of `block` in the pass. `blocks` is their number, if that
  /// follows from the symbols alone and the grid has no limit of its own.
  void for_each_block(const std::optional<Expr>& blocks, const Contents& contents);
  /// Declares the counters, with their combination number `index`. The last changes fastest.
  void decode(std::span<const Counter> counters, std::string_view index);
  /// Writes `contents` with `active` as the lanes of a vector that has `count` elements left.
  void with_lanes(int lanes, bool is_ragged, std::string_view count, const Contents& contents);

  /// Also declares the symbols that the body uses.
  GpuKernel finish() &&;

 private:
  int threads_;
  std::vector<std::string> declarations_;
  std::string preamble_;
  std::vector<KernelArgument> arguments_;
};

}  // namespace braze::codegen_gpu
