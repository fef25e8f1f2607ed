#include "codegen_cpu/passes/transposed_convs.h"

#include <algorithm>

#include "codegen_cpu/kernels/gemm_kernel.h"
#include "graph/ir/conv_terms.h"
#include "graph/passes/node_order.h"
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
  const Value products =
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
  return builder.reduce(Op::Add, builder.reindex(builder.reshape(products, spread), shape, map),
                        taps);
}

}  // namespace

Graph rewrite_transposed_convs(Graph graph) {
  if (std::ranges::none_of(graph.nodes, is_transposed_conv)) return graph;
  return eliminate_dead_code(
      rewritten(graph, [&](NodeId id, std::span<const Value> copies) -> std::optional<Value> {
        const Node& node = graph[id];
        if (!is_transposed_conv(node)) return std::nullopt;
        const node::Conv& settings = *node.as<node::Conv>();
        const Value image = copies[node.inputs[0]];
        const Value weight = copies[node.inputs[1]];
        const std::int64_t channels = image.builder->hint(image.size(1));
        const std::int64_t elements = image.builder->hint(numel(image.shape()));
        // Where the weights outweigh the image, any copy of them would cost the most.
        if (settings.groups == 1 && channels >= kLeastChannels && elements / channels <= channels)
          return as_matmul_and_sum(settings, image, weight, node.type.shape);
        return with_flipped_filters(settings, image, weight, node.type.shape);
      }));
}

}  // namespace braze::codegen_cpu
