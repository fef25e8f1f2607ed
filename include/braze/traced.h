#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "braze/size.h"
#include "braze/tensor.h"

namespace braze {

/// A tensor in a function that braze::compile is tracing: a dtype and a shape, but no elements.
/// It is of use only on that thread, until the function returns. Negative axes count from the end.
class BRAZE_API Traced {
 public:
  using Axes = std::vector<int>;

  /// A weight. The compiled function keeps it, and reads it on each call, or once under `freeze`.
  Traced(const Tensor& weight);  // NOLINT(*-explicit-*)

  [[nodiscard]] DType dtype() const;
  [[nodiscard]] int rank() const;
  [[nodiscard]] Sizes shape() const;
  [[nodiscard]] Size size(int axis) const;
  [[nodiscard]] Traced to(DType dtype) const;

  /// One extent may be -1.
  [[nodiscard]] Traced reshape(const Sizes& shape) const;
  [[nodiscard]] Traced expand(const Sizes& shape) const;
  [[nodiscard]] Traced permute(const Axes& order) const;
  [[nodiscard]] Traced transpose(int a, int b) const;
  [[nodiscard]] Traced unsqueeze(int axis) const;
  /// These two take positions as Python does.
  [[nodiscard]] Traced slice(int axis, Size start, std::optional<Size> end = {},
                             std::int64_t step = 1) const;
  [[nodiscard]] Traced select(int axis, Size position) const;

  /// No axes means all of them.
  [[nodiscard]] Traced sum(const Axes& axes = {}, bool keep_axes = false) const;
  [[nodiscard]] Traced mean(const Axes& axes = {}, bool keep_axes = false) const;
  [[nodiscard]] Traced amax(const Axes& axes = {}, bool keep_axes = false) const;
  [[nodiscard]] Traced amin(const Axes& axes = {}, bool keep_axes = false) const;
  [[nodiscard]] Traced argmax(int axis, bool keep_axis = false) const;
  [[nodiscard]] Traced cumsum(int axis) const;

 private:
  friend class capture::Trace;
  Traced(std::uint64_t trace, int node) : trace_(trace), node_(node) {}

  std::uint64_t trace_;
  int node_;
};

BRAZE_API Traced full(const Sizes& shape, double value, DType dtype = DType::F32);
/// 0, 1, ..., count - 1 as int64.
BRAZE_API Traced arange(Size count);
BRAZE_API Traced concat(const std::vector<Traced>& parts, int axis);

}  // namespace braze
