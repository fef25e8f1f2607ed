#include "codegen_cpu/library/operand.h"

#include <algorithm>

namespace braze::codegen_cpu {
namespace {

class Zeros final : public BoundStep {
 public:
  explicit Zeros(Operand out) : out_(std::move(out)) {}

  [[nodiscard]] Work work() const override {
    return {.units = out_.element_count(), .cycles = out_.element_count() / 4};
  }

  void run(const Frame& frame, std::int64_t begin, std::int64_t end,
           std::byte* /*scratch*/) const override {
    std::fill(out_.data(frame) + begin, out_.data(frame) + end, 0.0F);
  }

 private:
  Operand out_;
};

}  // namespace

Operand::Operand(const TensorRef& ref, std::span<const std::int64_t> symbols)
    : Layout(evaluate_layout(ref.type, ref.strides, symbols)),
      buffer(ref.buffer),
      offset(empty() ? 0 : ref.offset.evaluate(symbols)) {}

Operand Operand::view(std::vector<std::int64_t> new_sizes,
                      std::vector<std::int64_t> new_strides) const {
  Operand result = *this;
  result.sizes = std::move(new_sizes);
  result.strides = std::move(new_strides);
  return result;
}

std::int64_t offset_of(std::int64_t flat, const Layout& layout, int axes) {
  std::int64_t offset = 0;
  for (int k = axes - 1; k >= 0; --k) {
    offset += flat % layout.sizes[k] * layout.strides[k];
    flat /= layout.sizes[k];
  }
  return offset;
}

std::int64_t as_cycles(double estimate) {
  return static_cast<std::int64_t>(std::min(estimate, 1e18));
}

std::unique_ptr<const BoundStep> bind_zeros(const Operand& out) {
  return std::make_unique<Zeros>(out);
}

}  // namespace braze::codegen_cpu
