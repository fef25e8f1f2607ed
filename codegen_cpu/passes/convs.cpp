#include <algorithm>

#include "codegen_cpu/kernels/gemm_kernel.h"
#include "codegen_cpu/library/gemm/problem.h"
#include "codegen_cpu/library/steps.h"
#include "codegen_cpu/passes/passes.h"
#include "graph/ir/conv_terms.h"
#include "graph/passes/rewriting.h"
#include "lowering/ir/layout.h"

namespace braze::codegen_cpu {
namespace {

/// With fewer, summing the taps costs as much as the matmul.
constexpr std::int64_t kLeastChannels = 128;

/// Up to here, a group's filters and channels are too few for a matmul to repay copying windows.
constexpr std::int64_t kSmallGroup = 64;
constexpr std::int64_t kFewFilters = 4;

bool suits_onednn(const node::Conv& settings, Value image, Value weight, const Shape& result) {
  const auto dense = [&](const Shape& shape) {
    return evaluate_layout({DType::F32, shape}, row_major_strides(shape),
                           image.builder->graph().hints);
  };
  return image.dtype() == DType::F32 &&
         has_fast_conv(std::array{dense(image.shape()), dense(weight.shape()), dense(result)},
                       settings);
}

/// The depthwise kernel has channels in its lanes. Pixels serve better if there are few channels,
/// as in a blur, or if the caller gave planes and the taps are too few to repay transposing them.
bool is_better_in_planes(const node::Conv& settings, Value image, const Shape& weight) {
  constexpr std::int64_t kWideImage = 24;
  constexpr std::int64_t kFewTaps = 16;
  const auto* input = image.node().as<node::Input>();
  const bool has_few_taps = provably_le(numel(std::span(weight).subspan(2)), kFewTaps);
  const bool is_planar = input == nullptr || input->strides.back() == 1;
  return is_planar && (settings.groups <= kFewFilters || (input != nullptr && has_few_taps)) &&
         settings.stride.back() == 1 && image.builder->hint(image.size(-1)) >= kWideImage;
}

/// A few filters leave most lanes of a GEMM idle. A reduction fills them with pixels if the
/// channels are few too, or else with long runs of channels.
bool is_better_as_reduction(const node::Conv& settings, const Shape& weight, Isa isa) {
  if (settings.groups != 1 || !provably_le(weight[0], vector_bytes(isa) / 16)) return false;
  const bool has_one_tap = numel(std::span(weight).subspan(2)) == 1;
  return provably_le(weight[1], kFewFilters) ||
         (weight[0] == 1 && (has_one_tap || provably_le(kLeastChannels, weight[1])));
}

/// Nothing if a Conv node serves best.
std::optional<Value> usual_conv(const node::Conv& settings, Value image, Value weight,
                                const Shape& result, Isa isa) {
  if (is_depthwise(settings, weight.shape())
          ? is_better_in_planes(settings, image, weight.shape())
          : is_better_as_reduction(settings, weight.shape(), isa))
    return conv_as_reduction(settings, image, weight, result);
  if (has_conv_kernel(settings, weight.shape(), isa)) return std::nullopt;
  const Builder& builder = *image.builder;
  const std::int64_t filters = builder.hint(result[1]) / settings.groups;
  const std::int64_t depth = builder.hint(numel(std::span(weight.node().type.shape).subspan(1)));
  // For a bank of long filters, the windows take little more memory than the result.
  const bool is_bank = settings.groups == 1 && depth <= 2 * filters;
  if (!is_bank && suits_onednn(settings, image, weight, result)) return std::nullopt;
  return (filters <= kFewFilters ? conv_as_reduction : conv_as_matmul)(settings, image, weight,
                                                                       result);
}

/// With a stride of 1, it is the usual convolution with each filter turned around.
std::optional<Value> with_flipped_filters(node::Conv settings, Value image, Value weight,
                                          const Shape& result, Isa isa) {
  const Shape original = weight.shape();
  const ConvTerms conv(settings, image.shape(), original);
  Shape shape = original;
  shape[0] = result[1];
  shape[1] = conv.terms().back();
  if (!provably_le(numel(std::span(shape).subspan(2)), Windows::kMostTaps)) return std::nullopt;
  const std::vector<Expr> axes = axes_of(shape);
  std::vector<Expr> term;
  for (std::size_t i = 0; i < settings.stride.size(); ++i) {
    const auto taps = shape[i + 2].as_constant();
    if (!taps || settings.stride[i] != 1 || settings.output_padding[i] != 0) return std::nullopt;
    settings.padding[i] = settings.dilation[i] * (*taps - 1) - settings.padding[i];
    if (settings.padding[i] < 0) return std::nullopt;
    term.push_back(*taps - 1 - axes[i + 2]);
  }
  term.push_back(axes[1]);
  settings.transposed = false;
  const IndexMap map =
      conv.in_weight(floor_div(axes[0], conv.filters()), mod(axes[0], conv.filters()), term);
  const Value flipped = image.builder->reindex(weight, shape, map);
  const auto other = usual_conv(settings, image, flipped, result, isa);
  return other ? *other : image.builder->conv(image, flipped, settings, result);
}

/// Where the strides divide the window, each phase of the result is a usual convolution (sub-pixel
/// convolution). Those are done as one, with the phases as further filters.
std::optional<Value> by_phases(const node::Conv& settings, Value image, Value weight,
                               const Shape& result, Isa isa) {
  const std::size_t spatial = settings.stride.size();
  const Shape strides(settings.stride.begin(), settings.stride.end());
  node::Conv usual{settings.dilation, {}, settings.dilation, {}};
  Shape filters{numel(strides) * result[1], image.size(1)}, shape{result[0], filters[0]};
  for (std::size_t i = 0; i < spatial; ++i) {
    const int axis = static_cast<int>(i) + 2;
    const std::int64_t window = weight.size(axis).as_constant().value_or(0);
    if (window == 0 || window % settings.stride[i] != 0 || settings.dilation[i] != 1 ||
        settings.output_padding[i] > settings.padding[i] || settings.groups != 1)
      return std::nullopt;
    filters.emplace_back(window / settings.stride[i]);
    usual.padding.push_back(window / settings.stride[i] - 1);
    shape.push_back(image.size(axis) + usual.padding[i]);
  }
  if (!result[1].is_constant() || !has_conv_kernel(usual, filters, isa)) return std::nullopt;
  const std::vector<Expr> filter = axes_of(filters), at = axes_of(result);
  const std::vector<Expr> phase = unflatten(floor_div(filter[0], result[1]), strides);
  IndexMap in_weight{{filter[1], mod(filter[0], result[1])}}, in_phases{{at[0], 0}};
  for (std::size_t i = 0; i < spatial; ++i) {
    in_weight.indices.push_back(phase[i] + (usual.padding[i] - filter[i + 2]) * strides[i]);
    const Expr position = at[i + 2] + settings.padding[i];
    in_phases.indices[1] = in_phases.indices[1] * strides[i] + mod(position, strides[i]);
    in_phases.indices.push_back(floor_div(position, strides[i]));
  }
  in_phases.indices[1] = in_phases.indices[1] * result[1] + at[1];
  Builder& builder = *image.builder;
  return builder.reindex(
      builder.conv(image, builder.reindex(weight, filters, in_weight), usual, shape), result,
      in_phases);
}

/// Each pixel times the weights as they lie, and then a sum of the taps that meet in each result.
Value as_matmul_and_sum(const node::Conv& settings, Value image, Value weight,
                        const Shape& result) {
  Builder& builder = *image.builder;
  const Value pixels = builder.permute(image, channels_last_order(result.size()));
  Shape spread = pixels.shape();
  spread.pop_back();
  const Shape filters = weight.shape();
  const Value terms =
      builder.matmul(builder.reshape(pixels, {numel(spread), filters[0]}),
                     builder.reshape(weight, {filters[0], numel(std::span(filters).subspan(1))}));
  spread.insert(spread.end(), filters.begin() + 1, filters.end());

  Shape shape = result;
  shape.insert(shape.end(), filters.begin() + 2, filters.end());
  const std::vector<Expr> axes = axes_of(shape);
  std::vector<Expr> place(axes.begin(), axes.begin() + std::ssize(result));
  place.erase(place.begin() + 1);
  std::vector<Expr> term(axes.begin() + std::ssize(result), axes.end());
  term.emplace_back(0);
  IndexMap map = ConvTerms(settings, image.shape(), filters).in_image(0, place, term);
  map.indices.erase(map.indices.begin() + 1);
  map.indices.push_back(axes[1]);
  map.indices.insert(map.indices.end(), term.begin(), term.end() - 1);
  const auto taps = axis_range(static_cast<int>(result.size()), static_cast<int>(shape.size()));
  return builder.reduce(Op::Add, builder.reindex(builder.reshape(terms, spread), shape, map), taps);
}

std::optional<Value> transposed_conv(const node::Conv& settings, Value image, Value weight,
                                     const Shape& result, Isa isa) {
  const Builder& builder = *image.builder;
  const std::int64_t channels = builder.hint(image.size(1));
  // Where the weights outweigh the image, any copy of them would cost the most.
  if (settings.groups == 1 && channels >= kLeastChannels &&
      builder.hint(numel(image.shape())) / channels <= channels)
    return as_matmul_and_sum(settings, image, weight, result);
  if (const auto usual = with_flipped_filters(settings, image, weight, result, isa)) return usual;
  // oneDNN takes milliseconds to prepare for each new size.
  if (!numel(std::span(result).subspan(2)).is_constant()) {
    if (const auto usual = by_phases(settings, image, weight, result, isa)) return usual;
  }
  // oneDNN refuses an output padding as large as the stride.
  if (std::ranges::equal(settings.output_padding, settings.stride, std::less()) &&
      suits_onednn(settings, image, weight, result))
    return std::nullopt;
  return (settings.groups == 1 ? as_matmul_and_sum : conv_as_reduction)(settings, image, weight,
                                                                        result);
}

std::optional<Value> weight_gradient(const node::Conv& settings, Value image, Value gradient,
                                     const Shape& weight) {
  const Builder& builder = *image.builder;
  const std::int64_t filters = builder.hint(weight[0]) / settings.groups;
  const Expr taps = numel(std::span(weight).subspan(2));
  const bool has_kernel = provably_le(taps, Windows::kMostTaps) && provably_le(2, taps);
  if (has_kernel && is_depthwise(settings, weight) && !is_better_in_planes(settings, image, weight))
    return std::nullopt;
  // The kernel stores no windows, but its result is channels-last. That pays with many pixels.
  if (has_kernel && filters >= (settings.groups == 1 ? 2 : kFewFilters) &&
      builder.hint(numel(gradient.shape())) >= 2 * filters * filters * settings.groups)
    return std::nullopt;
  if (filters == 1 || (settings.groups > 1 && filters * builder.hint(weight[1]) <= kSmallGroup))
    return weight_gradient_as_reduction(settings, image, gradient, weight);
  return weight_gradient_as_matmul(settings, image, gradient, weight);
}

}  // namespace

Graph rewrite_convs(Graph graph, Isa isa) {
  using namespace pattern;
  const Pattern root = either({kind<node::Conv>(), kind<node::ConvWeightGradient>()});
  return rewrite(std::move(graph), root, [&](const Site& site) -> std::optional<Value> {
    const Shape& shape = site.node.type.shape;
    if (const auto* gradient = site.node.as<node::ConvWeightGradient>())
      return weight_gradient(gradient->conv, site.input(0), site.input(1), shape);
    const DType dtype = site.node.type.dtype;
    if (site.input(0).dtype() != dtype || site.input(1).dtype() != dtype) return std::nullopt;
    const node::Conv& settings = *site.node.as<node::Conv>();
    return (settings.transposed ? transposed_conv : usual_conv)(settings, site.input(0),
                                                                site.input(1), shape, isa);
  });
}

}  // namespace braze::codegen_cpu
