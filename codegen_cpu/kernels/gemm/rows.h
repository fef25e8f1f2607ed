#pragma once

#include "codegen_cpu/kernels/gemm_kernel.h"
#include "codegen_cpu/kernels/simd.h"

namespace braze::codegen_cpu::BRAZE_ISA {

struct Range {
  Index begin, end;
  [[nodiscard]] Index size() const { return end - begin; }
};

/// One row of a GEMM's left operand.
template <class T>
struct RowOf {
  const T* start;
  std::uint64_t taps;  ///< A bit for each tap that is not padding.
};
using Row = RowOf<Real>;

/// Walks the rows of the left operand without dividing.
template <class T>
class CursorOf {
 public:
  CursorOf(const Gemm& gemm, Index row) : CursorOf(gemm, gemm.windows, row) {}
  CursorOf(const Gemm& gemm, const Windows* windows, Index row)
      : gemm_(gemm), left_(static_cast<const T*>(gemm.left)), windows_(windows), outer_(row) {
    if (windows == nullptr) return;
    for (int axis = kLast; axis >= 0; --axis) {
      at_[axis] = outer_ % windows->sizes[axis];
      outer_ /= windows->sizes[axis];
    }
    start_line();
  }

  BZ_INLINE RowOf<T> next() {
    const Windows* windows = windows_;
    if (windows == nullptr) return {left_ + outer_++ * gemm_.left_row_stride, 1};
    if (at_[kLast] == windows->sizes[kLast]) next_line();
    const Index x = at_[kLast]++;
    return {line_.start + x * windows->steps[kLast], line_.taps & windows->inside[kLast][x]};
  }

 private:
  static constexpr int kLast = Windows::kAxes - 1;

  void next_line() {
    int axis = kLast;
    do {
      at_[axis--] = 0;
    } while (axis >= 0 && ++at_[axis] == windows_->sizes[axis]);
    if (axis < 0) ++outer_;
    start_line();
  }

  void start_line() {
    const Windows& windows = *windows_;
    line_ = {left_ + outer_ * windows.image_stride, ~std::uint64_t{0}};
    for (int axis = 0; axis < kLast; ++axis) {
      line_.start += at_[axis] * windows.steps[axis];
      line_.taps &= windows.inside[axis][at_[axis]];
    }
  }

  const Gemm& gemm_;
  const T* left_;
  const Windows* windows_;
  Index outer_;  ///< The row, or with windows the image.
  Index at_[Windows::kAxes] = {};
  RowOf<T> line_ = {};
};
using RowCursor = CursorOf<Real>;

BZ_INLINE const Real* left_of(const Gemm& gemm) { return static_cast<const Real*>(gemm.left); }
BZ_INLINE const Real* packed_of(const Gemm& gemm) { return static_cast<const Real*>(gemm.packed); }

/// Calls `action` with the right operand's address, as a pointer to the type of its elements.
template <class Action>
BZ_INLINE decltype(auto) with_right(const Gemm& gemm, const Action& action) {
#ifdef BRAZE_FLOAT64
  return action(static_cast<const Real*>(gemm.right));
#else
  switch (gemm.right_format) {
#define BRAZE_WEIGHT_FORMAT(enumerator, name, dtype, Element) \
  case graph::WeightFormat::enumerator:                       \
    return action(static_cast<const Element*>(gemm.right));
#include "graph/ir/weight_formats.def"
  }
  __builtin_unreachable();
#endif
}

BZ_INLINE Index tap_offset(const Gemm& gemm, Index tap) {
  return gemm.windows != nullptr ? gemm.windows->tap_offsets[tap] : 0;
}

BZ_INLINE void prefetch(const void* address) { __builtin_prefetch(address, 0, 2); }

inline constexpr Index kLineFloats = 64 / sizeof(Real);

}  // namespace braze::codegen_cpu::BRAZE_ISA
