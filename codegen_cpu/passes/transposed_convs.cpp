#include <algorithm>

#include "codegen_cpu/kernels/gemm_kernel.h"
#include "codegen_cpu/passes/passes.h"
#include "graph/ir/conv_terms.h"
#include "graph/passes/rewriting.h"
#include "lowering/ir/layout.h"

namespace braze::codegen_cpu {
namespace {

/// With fewer, summing the taps costs as much as the matmul.
constexpr std::int64_t kLeastChannels = 128;

bool is_transposed_conv(const Node& node) {
  return node.as<node::Conv>() != nullptr && node.as<node::Conv>()->transposed;
}

/// With a stride of 1, it is the usual convolution with each filter turned around.
std::optional<Value> with_flipped_filters(node::Conv settings, Value image, Value weight,
                                          const Shape& result) {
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
  return image.builder->conv(image, image.builder->reindex(weight, shape, map), settings, result);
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

}  // namespace

Graph rewrite_transposed_convs(Graph graph) {
  return rewrite(std::move(graph), pattern::node_if(is_transposed_conv),
                 [](const Site& site) -> std::optional<Value> {
                   const node::Conv& settings = *site.node.as<node::Conv>();
                   const Shape& shape = site.node.type.shape;
                   const Value image = site.input(0);
                   const std::int64_t channels = site.builder.hint(image.size(1));
                   // Where the weights outweigh the image, any copy of them would cost the most.
                   if (settings.groups == 1 && channels >= kLeastChannels &&
                       site.builder.hint(numel(image.shape())) / channels <= channels)
                     return as_matmul_and_sum(settings, image, site.input(1), shape);
                   // oneDNN refuses an output padding as large as the stride.
                   if (!std::ranges::equal(settings.output_padding, settings.stride, std::less()))
                     return conv_as_reduction(settings, image, site.input(1), shape);
                   return with_flipped_filters(settings, image, site.input(1), shape);
                 });
}

}  // namespace braze::codegen_cpu
