#include "codegen_cpu/library/product_step.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "codegen_cpu/library/batched_product.h"
#include "codegen_cpu/library/for_isa.h"
#include "codegen_cpu/library/product_choice.h"

namespace braze {
namespace {

bool has_stride(const TensorRef& tensor, std::size_t axis, const Expr& stride) {
  return tensor.type.shape[axis] == 1 || tensor.strides[axis] == stride;
}

/// True if a filter's taps are `tap_stride` apart and its channels `channel_stride`.
bool has_filter_layout(const TensorRef& weight, Expr tap_stride, const Expr& channel_stride) {
  for (std::size_t axis = weight.strides.size() - 1; axis >= 2; --axis) {
    if (!has_stride(weight, axis, tap_stride)) return false;
    tap_stride *= weight.type.shape[axis];
  }
  return has_stride(weight, 1, channel_stride);
}

Expr taps_of(const TensorRef& weight) { return product(std::span(weight.type.shape).subspan(2)); }

bool has_taps_innermost(const TensorRef& weight) {
  return has_filter_layout(weight, 1, taps_of(weight));
}

/// A call at known sizes, in the terms of the kernels. `product` points into it.
class Problem {
 public:
  Problem(const ProductCall& call, std::span<const std::int64_t> symbols)
      : operands{{call.left, symbols}, {call.right, symbols}, {call.out, symbols}} {
    if (operands.out.empty()) return;
    if (call.conv) {
      describe_conv(*call.conv, has_taps_innermost(call.right));
    } else {
      describe_matmul();
    }
  }
  Problem(const Problem&) = delete;
  Problem& operator=(const Problem&) = delete;
  ~Problem() = default;

  BatchedProduct operands;
  Product product{};
  ProductSize size;
  int batch_rank = 0;

 private:
  void describe_matmul() {
    operands.simplify();
    const auto& [a, b, out] = operands;
    batch_rank = operands.batch_rank();
    size = {1, out.sizes[batch_rank], out.sizes.back()};
    size.batches = out.element_count() / (size.rows * size.columns);
    product.taps = 1;
    product.channels = a.sizes.back();
    product.left_row_stride = a.strides[batch_rank];
    product.right_channel_stride = product.channels > 1 ? b.strides[batch_rank] : 1;
    product.right_column_stride = size.columns > 1 ? b.strides.back() : 1;
  }

  void describe_conv(const node::Conv& conv, bool taps_innermost) {
    const auto& [image, weight, out] = operands;
    size = {1, out.element_count() / out.sizes[1], out.sizes[1], conv.groups > 1};
    product.channels = weight.sizes[1];
    product.taps = 1;
    for (int axis = 2; axis < weight.rank(); ++axis) product.taps *= weight.sizes[axis];
    product.right_tap_stride = taps_innermost ? 1 : product.channels;
    product.right_channel_stride = taps_innermost ? product.taps : 1;
    product.right_column_stride = weight.strides[0];
    product.left_row_stride = image.sizes[1] * conv.stride.back();
    const auto all_are = [](const std::vector<std::int64_t>& values, std::int64_t value) {
      return std::ranges::count(values, value) == std::ssize(values);
    };
    if (product.taps > 1 || size.depthwise || !all_are(conv.stride, 1) ||
        !all_are(conv.padding, 0)) {
      describe_windows(conv);
    }
  }

  void describe_windows(const node::Conv& conv) {
    const auto& [image, weight, out] = operands;
    const int missing = Windows::kAxes - (image.rank() - 2);
    std::int64_t pixel_stride = image.sizes[1];
    std::int64_t inner_taps = 1;
    for (int axis = Windows::kAxes - 1; axis >= 0; --axis) {
      std::vector<std::uint64_t>& inside = inside_.at(axis);
      const int own = axis - missing;
      inside.assign(own < 0 ? 1 : out.sizes[own + 2], own < 0 ? ~std::uint64_t{0} : 0);
      windows_.sizes[axis] = std::ssize(inside);
      windows_.inside[axis] = inside.data();
      if (own < 0) continue;
      windows_.steps[axis] = conv.stride[own] * pixel_stride;
      for (std::int64_t tap = 0; tap < product.taps; ++tap) {
        const std::int64_t shift =
            (tap / inner_taps % weight.sizes[own + 2] * conv.dilation[own]) - conv.padding[own];
        windows_.tap_offsets[tap] += shift * pixel_stride;
        for (std::int64_t at = 0; at < std::ssize(inside); ++at) {
          const std::int64_t source = (at * conv.stride[own]) + shift;
          if (source >= 0 && source < image.sizes[own + 2]) inside[at] |= std::uint64_t{1} << tap;
        }
      }
      inner_taps *= weight.sizes[own + 2];
      pixel_stride *= image.sizes[own + 2];
    }
    windows_.image_stride = pixel_stride;
    product.windows = &windows_;
  }

  Windows windows_{};
  std::array<std::vector<std::uint64_t>, Windows::kAxes> inside_;
};

class BoundProduct final : public BoundStep {
 public:
  BoundProduct(const ProductCall& call, std::optional<Epilogue> epilogue, Isa isa,
               std::span<const std::int64_t> symbols, int threads)
      : problem_(call, symbols),
        epilogue_(std::move(epilogue)),
        kernel_(for_isa(isa, kProductSse42, kProductAvx2, kProductAvx512)) {
    if (problem_.size.rows == 0) return;
    choice_ = choose_product(problem_.product, problem_.size, isa, threads);
    down_ = divide_up(problem_.size.rows, choice_.region_rows);
    across_ = divide_up(problem_.size.columns, choice_.region_columns);
  }

  [[nodiscard]] Work work() const override {
    if (down_ == 0) return {.units = 0};
    const auto elements = static_cast<double>(problem_.operands.out.element_count());
    return {.units = problem_.size.batches * down_ * across_,
            .cycles = as_cycles(choice_.cycles +
                                (epilogue_ ? epilogue_->cycles_per_element * elements : 0)),
            .scratch_bytes = kernel_.scratch_bytes(problem_.product, choice_.blocking)};
  }

  void run(const Frame& frame, std::int64_t begin, std::int64_t end,
           std::byte* scratch) const override {
    const auto& [left, right, out] = problem_.operands;
    const ProductSize& size = problem_.size;
    for (std::int64_t unit = begin; unit < end; ++unit) {
      const std::int64_t batch = unit / across_ / down_;
      const std::int64_t row = unit / across_ % down_ * choice_.region_rows;
      const std::int64_t column = unit % across_ * choice_.region_columns;
      const Destination destination{*this, frame, batch * size.rows};
      Product product = problem_.product;
      product.left = left.data(frame) + offset_of(batch, left, problem_.batch_rank);
      product.right = right.data(frame) + offset_of(batch, right, problem_.batch_rank);
      product.finish = finish;
      product.context = &destination;
      kernel_.run(product, choice_.blocking,
                  {row, std::min(row + choice_.region_rows, size.rows), column,
                   std::min(column + choice_.region_columns, size.columns)},
                  scratch);
    }
  }

 private:
  struct Destination {
    const BoundProduct& step;
    const Frame& frame;
    std::int64_t first_row;
  };

  static void finish(const void* context, const Region& in_batch, const float* values,
                     std::int64_t stride) {
    const auto& [step, frame, first_row] = *static_cast<const Destination*>(context);
    const Region region{first_row + in_batch.row_begin, first_row + in_batch.row_end,
                        in_batch.column_begin, in_batch.column_end};
    if (const auto& epilogue = step.epilogue_) {
      epilogue->function(frame.buffers, epilogue->buffer_ids.data(), frame.symbols, &region, values,
                         stride);
      return;
    }
    float* out = step.problem_.operands.out.data(frame) + region.column_begin;
    for (std::int64_t row = region.row_begin; row < region.row_end; ++row, values += stride) {
      std::memcpy(out + (row * step.problem_.size.columns), values,
                  (region.column_end - region.column_begin) * sizeof(float));
    }
  }

  Problem problem_;
  std::optional<Epilogue> epilogue_;
  ProductKernel kernel_;
  ProductChoice choice_;
  std::int64_t down_ = 0;
  std::int64_t across_ = 0;
};

}  // namespace

bool has_product_kernel(const ProductCall& call) {
  const Shape& right = call.right.type.shape;
  if (!call.conv) {
    const Expr& depth = call.left.type.shape.back();
    return provably_le(1, depth) && has_stride(call.left, right.size() - 1, 1);
  }
  const Expr taps = taps_of(call.right);
  const bool depthwise = right[0] == call.conv->groups && right[1] == 1;
  return !call.conv->transposed && (call.conv->groups == 1 || depthwise) &&
         provably_le(1, taps * right[1]) && provably_le(taps, Windows::kMostTaps) &&
         (has_taps_innermost(call.right) || has_filter_layout(call.right, right[1], 1));
}

std::shared_ptr<const Step> product_step(ProductCall call, std::optional<Epilogue> epilogue,
                                         Isa isa) {
  return make_step([call = std::move(call), epilogue = std::move(epilogue), isa](
                       std::span<const std::int64_t> symbols, int threads) {
    return std::make_unique<BoundProduct>(call, epilogue, isa, symbols, threads);
  });
}

std::string describe_product(const ProductCall& call, std::span<const std::int64_t> symbols,
                             Isa isa) {
  const Problem problem(call, symbols);
  if (problem.size.rows == 0 || problem.product.channels == 0) return "empty";
  return fmt::format("{} x {} x {}: {}", problem.size.rows, problem.size.columns,
                     problem.product.channels * problem.product.taps,
                     describe(choose_product(problem.product, problem.size, isa, 1)));
}

}  // namespace braze
