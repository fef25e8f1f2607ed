#include "codegen_cpu/library/operand.h"

#include <algorithm>

namespace braze::codegen_cpu {

Operand::Operand(const TensorRef& ref, std::span<const std::int64_t> symbols)
    : Layout(evaluate_layout(ref.type, ref.strides, symbols)),
      buffer(ref.buffer),
      offset(empty() ? 0 : ref.offset.evaluate(symbols)) {}

std::int64_t offset_of(std::int64_t flat, const Layout& layout, int axes) {
  std::int64_t offset = 0;
  for (int k = axes - 1; k > 0; --k) {
    offset += flat % layout.sizes[k] * layout.strides[k];
    flat /= layout.sizes[k];
  }
  return axes > 0 ? offset + flat * layout.strides[0] : 0;
}

BoundStep bind_zeros(const Operand& out) {
  return BoundStep{
      {.units = out.element_count(), .cycles = out.element_count() / 4},
      [out](const Frame& frame, std::int64_t begin, std::int64_t end, std::byte* /*scratch*/) {
        std::fill(out.data(frame) + begin, out.data(frame) + end, 0.0F);
      }};
}

}  // namespace braze::codegen_cpu
