#include "codegen_cpu/library/direct_conv.h"

#include <algorithm>
#include <optional>

namespace braze::codegen_cpu {
namespace {

/// A unit is one pixel of the result, with all its channels.
class DirectConv final : public BoundStep {
 public:
  DirectConv(Operand image, Operand weight, Operand out, node::Conv settings)
      : image_(std::move(image)),
        weight_(std::move(weight)),
        out_(std::move(out)),
        settings_(std::move(settings)),
        taps_(weight_.element_count() / (weight_.sizes[0] * weight_.sizes[1])) {}

  [[nodiscard]] Work work() const override {
    const std::int64_t pixels = out_.element_count() / out_.sizes[1];
    return {.units = pixels, .cycles = as_cycles(4.0 * pixels * weight_.element_count())};
  }

  void run(const Frame& frame, std::int64_t begin, std::int64_t end,
           std::byte* /*scratch*/) const override {
    for (std::int64_t pixel = begin; pixel < end; ++pixel) {
      float* sums = out_.data(frame) + pixel * out_.sizes[1];
      std::fill_n(sums, out_.sizes[1], 0.0F);
      for (std::int64_t tap = 0; tap < taps_; ++tap) {
        if (const std::optional<Offsets> at = locate(pixel, tap)) {
          add_products(image_.data(frame) + at->image, weight_.data(frame) + at->weight, sums);
        }
      }
    }
  }

 private:
  struct Offsets {
    std::int64_t image = 0;
    std::int64_t weight = 0;
  };

  /// Nothing if this tap meets no pixel of the image.
  [[nodiscard]] std::optional<Offsets> locate(std::int64_t pixel, std::int64_t tap) const {
    Offsets at;
    for (int axis = out_.rank() - 1; axis >= 2; --axis) {
      const std::int64_t position = pixel % out_.sizes[axis];
      const std::int64_t in_window = tap % weight_.sizes[axis];
      pixel /= out_.sizes[axis];
      tap /= weight_.sizes[axis];
      const std::int64_t stride = settings_.stride[axis - 2];
      const std::int64_t shift =
          in_window * settings_.dilation[axis - 2] - settings_.padding[axis - 2];
      if (settings_.transposed && (position - shift) % stride != 0) return std::nullopt;
      const std::int64_t source =
          settings_.transposed ? (position - shift) / stride : position * stride + shift;
      if (source < 0 || source >= image_.sizes[axis]) return std::nullopt;
      at.image += source * image_.strides[axis];
      at.weight += in_window * weight_.strides[axis];
    }
    at.image += pixel * image_.strides[0];
    return at;
  }

  void add_products(const float* channels, const float* weights, float* sums) const {
    const std::int64_t inputs = image_.sizes[1] / settings_.groups;
    const std::int64_t outputs = out_.sizes[1] / settings_.groups;
    const std::int64_t input_stride = weight_.strides[settings_.transposed ? 0 : 1];
    const std::int64_t output_stride = weight_.strides[settings_.transposed ? 1 : 0];
    const std::int64_t group_stride = weight_.sizes[0] / settings_.groups * weight_.strides[0];
    for (std::int64_t output = 0; output < out_.sizes[1]; ++output) {
      const std::int64_t group = output / outputs;
      const float* filter = weights + group * group_stride + output % outputs * output_stride;
      float sum = 0;
      for (std::int64_t input = 0; input < inputs; ++input) {
        sum += channels[group * inputs + input] * filter[input * input_stride];
      }
      sums[output] += sum;
    }
  }

  Operand image_, weight_, out_;
  node::Conv settings_;
  std::int64_t taps_;
};

}  // namespace

std::unique_ptr<const BoundStep> bind_direct_conv(Operand image, Operand weight, Operand out,
                                                  node::Conv settings) {
  return std::make_unique<DirectConv>(std::move(image), std::move(weight), std::move(out),
                                      std::move(settings));
}

}  // namespace braze::codegen_cpu
