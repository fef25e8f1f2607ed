#pragma once

#include <dlpack/dlpack.h>

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "graph/ir/closed_graph.h"

namespace braze::api {

/// Reads a closed graph's symbols off the arguments of a call, and checks those against it.
class ArgumentBinder {
 public:
  /// `closed` outlives it. A symbol that no argument gives away is ErrorKind::Unsupported.
  explicit ArgumentBinder(const ClosedGraph& closed);

  /// Fills in `symbols`. Says why, if the dtypes or shapes do not fit. Each tensor has strides.
  [[nodiscard]] std::optional<std::string> bind(std::span<const DLTensor> arguments,
                                                std::span<std::int64_t> symbols) const;
  [[nodiscard]] bool takes(std::span<const DLTensor> arguments) const;
  /// How many symbols the arguments give. Host calls read the others, in order.
  [[nodiscard]] std::size_t given_symbols() const { return sources_.size(); }
  /// The first guard that fails among those whose last symbol is from `first` to `end`, or null.
  [[nodiscard]] const Guard* failed_guard(std::span<const std::int64_t> symbols, std::size_t first,
                                          std::size_t end) const;
  /// For an argument that has been bound.
  [[nodiscard]] bool has_expected_strides(std::size_t argument, const DLTensor& tensor,
                                          std::span<const std::int64_t> symbols) const;

 private:
  /// An extent or a stride that is `factor * symbol + constant`.
  struct Source {
    std::size_t argument = 0;
    std::size_t axis = 0;
    bool is_stride = false;
    std::int64_t factor = 1;
    std::int64_t constant = 0;
  };

  [[nodiscard]] Source find_source(int symbol) const;
  [[nodiscard]] std::optional<std::string> check_types(std::span<const DLTensor> arguments) const;
  [[nodiscard]] std::optional<std::string> check_sizes(std::span<const DLTensor> arguments,
                                                       std::span<const std::int64_t> symbols) const;

  const ClosedGraph& closed_;
  std::vector<Source> sources_;            ///< By symbol.
  std::vector<std::size_t> last_symbols_;  ///< By guard, counted from 1.
};

/// Such as "i64[1, ?]", where ? is a dynamic extent.
std::string describe_type(const TensorType& type);

}  // namespace braze::api
