#include "codegen_cpu/library/gemm/problem.h"

#include <functional>
#include <numeric>

#include "codegen_cpu/kernels/kernels.h"
#include "lowering/ir/layout.h"

namespace braze::codegen_cpu {
namespace {

/// Otherwise the filters are channels-last.
bool has_taps_innermost(const TensorRef& weight) {
  return has_strides(weight, row_major_strides(weight.type.shape));
}

std::int64_t numel(std::span<const std::int64_t> factors) {
  return std::reduce(factors.begin(), factors.end(), std::int64_t{1}, std::multiplies());
}

std::span<const std::int64_t> spatial(const Operand& operand) {
  return std::span(operand.sizes).subspan(2);
}

/// True if an even number of elements are neighbours along `axis`, and all other strides are even.
bool is_paired_along(const TensorRef& tensor, std::size_t axis) {
  for (std::size_t k = 0; k < tensor.strides.size(); ++k) {
    const Expr& extent = tensor.type.shape[k];
    if (k == axis ? tensor.strides[k] != 1 || mod(extent, 2) != 0
                  : extent != 1 && mod(tensor.strides[k], 2) != 0)
      return false;
  }
  return true;
}

bool continues(const Layout& layout, int axis) {
  return layout.sizes[axis + 1] == 1 ||
         layout.strides[axis] == layout.sizes[axis + 1] * layout.strides[axis + 1];
}

void remove_axis(Layout& layout, int axis) {
  layout.sizes.erase(layout.sizes.begin() + axis);
  layout.strides.erase(layout.strides.begin() + axis);
}

void merge_axis(Layout& layout, int axis) {
  if (layout.sizes[axis + 1] == 1) layout.strides[axis + 1] = layout.strides[axis];
  layout.sizes[axis + 1] *= layout.sizes[axis];
  remove_axis(layout, axis);
}

}  // namespace

GemmKernel gemm_kernel(const GemmCall& call, Isa isa) {
  const Kernels& kernels = kernels_for(isa);
  if (call.tile_terms > 0) {
    const TileKernels& tiles = *tile_kernels_for(isa);
    const DType dtype = call.left.type.dtype;
    if (dtype == DType::F32) return tiles.float32[call.tile_terms - 1];
    return dtype == DType::BF16 ? tiles.bfloat16 : dtype == DType::F16 ? tiles.float16 : tiles.int8;
  }
  if (!call.is_integer()) return (call.is_float64() ? kernels.float64 : kernels.float32)->gemm;
  return host_has_vnni(isa) ? kernels.int8_vnni : kernels.int8;
}

bool fits_tiles(DType dtype, Isa isa) {
  if (dtype == DType::F16) return host_has_amx_float16(isa);
  if (dtype == DType::U8) return host_has_amx(isa);
  return dtype == DType::BF16 && tile_kernels_for(isa) != nullptr;
}

bool is_depthwise(const node::Conv& settings, const Shape& weight) {
  return settings.groups > 1 && weight[0] == settings.groups && weight[1] == 1;
}

bool has_conv_kernel(const node::Conv& settings, const Shape& weight, Isa isa) {
  const Expr taps = numel(std::span(weight).subspan(2));
  const bool groups_are_vectors = mod(weight[0], settings.groups * (vector_bytes(isa) / 4)) == 0;
  return !settings.transposed &&
         (settings.groups == 1 || is_depthwise(settings, weight) || groups_are_vectors) &&
         provably_le(1, taps * weight[1]) && provably_le(taps, Windows::kMostTaps);
}

bool lies_in_pairs(const GemmCall& call) {
  const std::size_t last = call.left.strides.size() - 1;
  return !call.is_weight_gradient && is_paired_along(call.left, call.conv ? 1 : last) &&
         is_paired_along(call.right, call.conv ? 1 : last - 1);
}

bool has_gemm_kernel(const GemmCall& call, Isa isa) {
  return !call.conv || call.is_weight_gradient ||
         has_conv_kernel(*call.conv, call.right.type.shape, isa);
}

std::int64_t tile_line_bytes(const GemmKernel& kernel, std::int64_t depth) {
  constexpr std::int64_t kRowBytes = 64;
  return divide_up(depth, kernel.step_depth) * kernel.terms * kRowBytes;
}

int tile_side(GemmMethod method) {
  if (method == GemmMethod::Winograd2) return 2;
  return method == GemmMethod::Winograd4 ? 4 : 0;
}

GemmProblem::GemmProblem(const GemmCall& call, std::span<const std::int64_t> symbols)
    : operands{{call.left, symbols}, {call.right, symbols}, {call.out, symbols}},
      is_conv(call.conv && !call.is_weight_gradient),
      is_integer(call.is_integer()),
      uses_tiles(call.tile_terms > 0),
      conv_(call.conv.value_or(node::Conv())) {
  if (operands.out.empty()) return;
  if (call.right_zeros) right_zeros_.emplace(*call.right_zeros, symbols);
  gemm.right_format = call.weights;
  if (call.tile_terms > 1) gemm.plain = &avx512::kFloatKernels.gemm;
  gemm.left_fill = static_cast<std::uint8_t>(conv_.fill);
  if (call.is_weight_gradient) {
    describe_weight_gradient();
  } else if (is_conv) {
    describe_conv(has_taps_innermost(call.right));
  } else {
    describe_matmul();
  }
  if (call.has_pairs()) count_in_pairs();
}

/// The kernels then pack and walk the operands as if they were float32.
void GemmProblem::count_in_pairs() {
  gemm.has_pairs = true;
  gemm.right_format = WeightFormat::F32;
  gemm.left_channel_stride = gemm.right_channel_stride = 1;
  if (is_conv) gemm.right_tap_stride = gemm.channels;
  fits_winograd = false;
  Windows& windows = pixels_.windows;
  for (std::int64_t* count : {&gemm.channels, &gemm.left_row_stride, &gemm.right_tap_stride,
                              &gemm.right_column_stride, &windows.image_stride})
    *count /= 2;
  for (std::int64_t& step : windows.steps) step /= 2;
  for (std::int64_t& offset : windows.tap_offsets) offset /= 2;
}

/// Leaves as few batch axes as the strides allow, none of extent 1.
void GemmProblem::merge_batch_axes() {
  auto& [a, b, out] = operands;
  for (int axis = batch_rank() - 1; axis >= 0; --axis) {
    const bool are_joined = continues(a, axis) && continues(out, axis);
    if (out.sizes[axis] == 1) {
      for (Operand* operand : {&a, &b, &out}) remove_axis(*operand, axis);
    } else if (axis + 1 < batch_rank()) {
      if (!are_joined || !continues(b, axis)) continue;
      for (Operand* operand : {&a, &b, &out}) merge_axis(*operand, axis);
    } else if (b.strides[axis] == 0 && are_joined &&
               (a.strides.back() == 1 || a.sizes.back() == 1)) {
      // Matrices that all meet the same `b` are one taller matrix.
      for (Operand* operand : {&a, &out}) merge_axis(*operand, axis);
      remove_axis(b, axis);
    }
  }
}

void GemmProblem::describe_matmul() {
  merge_batch_axes();
  const auto& [a, b, out] = operands;
  rows = out.sizes[batch_rank()];
  gemm.columns = out.sizes.back();
  batches = out.element_count() / (rows * gemm.columns);
  gemm.taps = 1;
  gemm.channels = a.sizes.back();
  gemm.left_row_stride = a.strides[batch_rank()];
  gemm.left_channel_stride = gemm.channels > 1 ? a.strides.back() : 1;
  gemm.right_channel_stride = gemm.channels > 1 ? b.strides[batch_rank()] : 1;
  gemm.right_column_stride = gemm.columns > 1 ? b.strides.back() : 1;
}

void GemmProblem::describe_conv(bool taps_innermost) {
  const auto& [image, weight, out] = operands;
  is_depthwise = conv_.groups > 1 && conv_.groups == out.sizes[1] && weight.sizes[1] == 1;
  batches = is_depthwise ? 1 : conv_.groups;
  rows = out.element_count() / out.sizes[1];
  gemm.columns = out.sizes[1] / batches;
  gemm.channels = weight.sizes[1];
  gemm.taps = numel(spatial(weight));
  gemm.right_tap_stride = taps_innermost ? 1 : gemm.channels;
  gemm.right_channel_stride = taps_innermost ? gemm.taps : 1;
  gemm.right_column_stride = weight.strides[0];
  gemm.left_row_stride = image.sizes[1] * conv_.stride.back();
  gemm.left_channel_stride = 1;
  const bool is_dense = all_equal(conv_.stride, 1);
  fits_winograd = !is_depthwise && is_dense && all_equal(conv_.dilation, 1) && weight.rank() == 4 &&
                  all_equal(spatial(weight), 3);
  if (gemm.taps > 1 || is_depthwise || !is_dense || !all_equal(conv_.padding, 0)) {
    gemm.windows = describe_windows(pixels_, image, spatial(out), spatial(weight), conv_.stride);
  }
}

void GemmProblem::describe_weight_gradient() {
  auto& [gradient, image, out] = operands;
  const std::int64_t filters = gemm.left_channel_stride = out.sizes[0];
  is_depthwise = conv_.groups > 1 && conv_.groups == filters && out.sizes[1] == 1;
  batches = is_depthwise ? 1 : conv_.groups;
  rows = filters / batches;
  gemm.columns = out.element_count() / filters;
  gemm.taps = gemm.left_row_stride = 1;
  gemm.channels = gradient.element_count() / filters;
  gemm.image_channels = image.sizes[1] / batches;
  gemm.right_windows =
      describe_windows(pixels_, image, spatial(gradient), spatial(out), conv_.stride);
  // From here on it is a matmul for each group.
  out.sizes = {filters, gemm.columns};
  out.strides = {gemm.columns, 1};
}

const Windows* GemmProblem::describe_windows(OwnedWindows& owned, const Operand& pixels,
                                             std::span<const std::int64_t> counts,
                                             std::span<const std::int64_t> taps,
                                             std::span<const std::int64_t> steps) const {
  const std::span<const std::int64_t> image = spatial(pixels);
  Windows& windows = owned.windows = {};
  const int missing = Windows::kAxes - static_cast<int>(image.size());
  std::int64_t pixel_stride = pixels.sizes[1];
  std::int64_t inner_taps = 1;
  for (int axis = Windows::kAxes - 1; axis >= 0; --axis) {
    std::vector<std::uint64_t>& inside = owned.inside.at(axis);
    const int own = axis - missing;
    inside.assign(own < 0 ? 1 : counts[own], own < 0 ? ~std::uint64_t{0} : 0);
    windows.sizes[axis] = std::ssize(inside);
    windows.inside[axis] = inside.data();
    if (own < 0) continue;
    windows.steps[axis] = steps[own] * pixel_stride;
    for (std::int64_t tap = 0; tap < numel(taps); ++tap) {
      const std::int64_t shift =
          (tap / inner_taps % taps[own] * conv_.dilation[own]) - conv_.padding[own];
      windows.tap_offsets[tap] += shift * pixel_stride;
      for (std::int64_t at = 0; at < std::ssize(inside); ++at) {
        const std::int64_t source = (at * steps[own]) + shift;
        if (source >= 0 && source < image[own]) inside[at] |= std::uint64_t{1} << tap;
      }
    }
    inner_taps *= taps[own];
    pixel_stride *= image[own];
  }
  windows.image_stride = pixel_stride;
  windows.last_axis_taps = taps.back();
  return &windows;
}

std::int64_t GemmProblem::rows_for(GemmMethod method) const {
  const int side = tile_side(method);
  if (side == 0) return rows;
  const std::vector<std::int64_t>& sizes = operands.out.sizes;
  return sizes[0] * divide_up(sizes[2], side) * divide_up(sizes[3], side);
}

std::int64_t GemmProblem::packed_floats(GemmMethod method, const GemmKernel& kernel) const {
  const std::int64_t span = tile_side(method) + 2;
  const std::int64_t columns = divide_up(gemm.columns, kernel.lanes) * kernel.lanes;
  if (uses_tiles) return columns * tile_line_bytes(kernel, gemm.channels * gemm.taps) / 4;
  if (is_integer) return columns * (divide_up(gemm.channels * gemm.taps, 4) + 1);
  return columns * gemm.channels * (tile_side(method) > 0 ? span * span : gemm.taps) *
         (result_bytes() / 4);
}

void GemmProblem::prepare_for(GemmMethod method) {
  const std::int64_t side = tile_side(method);
  if (side == 0) return;
  const std::span<const std::int64_t> pixels = spatial(operands.out);
  gemm.tiles = describe_windows(tiles_, operands.a,
                                std::array{divide_up(pixels[0], side), divide_up(pixels[1], side)},
                                std::array{side + 2, side + 2}, std::array{side, side});
}

Gemm GemmProblem::gemm_of(std::int64_t batch, const Frame& frame) const {
  const auto& [left, right, out] = operands;
  Gemm own = gemm;
  if (gemm.right_windows != nullptr) {
    own.left = left.address(frame, batch * rows);
    own.right = right.address(frame, batch * gemm.image_channels);
    return own;
  }
  own.left =
      left.address(frame, is_conv ? batch * right.sizes[1] : offset_of(batch, left, batch_rank()));
  own.right = right.address(frame, is_conv ? first_column(batch) * right.strides[0]
                                           : offset_of(batch, right, batch_rank()));
  if (right_zeros_) own.right_zeros = right_zeros_->data<std::int32_t>(frame) + first_column(batch);
  return own;
}

}  // namespace braze::codegen_cpu
