#pragma once

#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "codegen/code_writer.h"
#include "lowering/ir/detached_kernel.h"

namespace braze::codegen_cpu {

inline constexpr const char* kKernelSymbol = "braze_kernel";

/// The exported function of a kernel, whose parameters start with `buffers`, `ids` and `symbols`.
/// It hands over to a second function, because Clang honours __restrict only on parameters.
class EntryPoint {
 public:
  explicit EntryPoint(const DetachedKernel& detached);

  /// The body sees `declaration`, with the value of `value` in the exported function.
  void add_argument(std::string declaration, std::string value);
  /// Without an `address`, the buffer is the caller's.
  void add_buffer(BufferId id, const std::optional<std::string>& address);

  [[nodiscard]] std::string source(std::string_view more_parameters,
                                   const std::function<void(CodeWriter&)>& body) const;

 private:
  const DetachedKernel& detached_;
  std::set<int> symbols_;
  std::vector<std::string> declarations_;
  std::vector<std::string> values_;
};

}  // namespace braze::codegen_cpu
