#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "runtime/step.h"
#include "runtime/tensor.h"

namespace braze::codegen_cpu {

/// A TensorRef whose sizes are known.
struct Operand : Layout {
  BufferId buffer = 0;
  std::int64_t offset = 0;

  Operand(const TensorRef& ref, std::span<const std::int64_t> symbols);

  [[nodiscard]] int rank() const { return static_cast<int>(sizes.size()); }

  /// `T` is as wide as the dtype.
  template <class T = float>
  [[nodiscard]] T* data(const Frame& frame) const {
    return static_cast<T*>(frame.buffers[buffer]) + offset;
  }
  [[nodiscard]] void* address(const Frame& frame, std::int64_t element = 0) const {
    return static_cast<std::byte*>(frame.buffers[buffer]) + ((offset + element) * byte_size(dtype));
  }
};

/// The offset of row-major position `flat` among the first `axes` axes of `layout`.
std::int64_t offset_of(std::int64_t flat, const Layout& layout, int axes);

inline std::int64_t divide_up(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }

inline bool all_equal(std::span<const std::int64_t> values, std::int64_t value) {
  return std::ranges::count(values, value) == std::ssize(values);
}

/// Fills a dense float32 tensor, which may be empty, with zeros: the sum of no products.
BoundStep bind_zeros(const Operand& out);

}  // namespace braze::codegen_cpu
