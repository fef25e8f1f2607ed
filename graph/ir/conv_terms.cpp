#include "graph/ir/conv_terms.h"

#include <algorithm>

namespace braze::graph {
namespace {

/// The windows of `image` for the pixels of `result`: [batch, channels, pixels..., taps...].
Value windows_of(const node::Conv& settings, Value image, const Shape& result,
                 const Shape& weight) {
  Shape shape = result;
  shape[1] = image.size(1);
  shape.insert(shape.end(), weight.begin() + 2, weight.end());
  const std::vector<Expr> axes = axes_of(shape);
  std::vector<Expr> place(axes.begin(), axes.begin() + image.rank());
  place.erase(place.begin() + 1);
  std::vector<Expr> term(axes.begin() + image.rank(), axes.end());
  term.push_back(axes[1]);
  return image.builder->reindex(
      image, shape, ConvTerms(settings, image.shape(), weight).in_image(0, place, term));
}

/// Those as a matrix for each group: [groups, channels of a group * taps, batch * pixels].
Value patches_of(const node::Conv& settings, Value image, const Shape& result,
                 const Shape& weight) {
  const Value windows = windows_of(settings, image, result, weight);
  std::vector<int> order = axis_range(image.rank(), windows.rank());
  order.insert(order.begin(), 1);
  order.push_back(0);
  std::ranges::copy(axis_range(2, image.rank()), std::back_inserter(order));
  return image.builder->reshape(image.builder->permute(windows, order),
                                {settings.groups, numel(std::span(weight).subspan(1)),
                                 result[0] * numel(std::span(result).subspan(2))});
}

Value with_axes_swapped(Value x, int first) {
  std::vector<int> order = axis_range(0, x.rank());
  std::swap(order[first], order[first + 1]);
  return x.builder->permute(x, order);
}

}  // namespace

ConvTerms::ConvTerms(node::Conv settings, Shape image, const Shape& weight)
    : settings_(std::move(settings)),
      image_(std::move(image)),
      terms_(weight.begin() + 2, weight.end()) {
  const Expr in_group = floor_div(weight[0], settings_.groups);
  filters_ = settings_.transposed ? weight[1] : in_group;
  terms_.push_back(settings_.transposed ? in_group : weight[1]);
}

IndexMap ConvTerms::in_image(const Expr& group, std::span<const Expr> place,
                             std::span<const Expr> term) const {
  IndexMap map{{place[0], group * terms_.back() + term.back()}};
  for (std::size_t i = 0; i < settings_.stride.size(); ++i) {
    const std::int64_t stride = settings_.stride[i];
    const Expr reach = term[i] * settings_.dilation[i] - settings_.padding[i];
    const Expr& pixel = place[i + 1];
    const Expr at =
        settings_.transposed ? floor_div(pixel - reach, stride) : pixel * stride + reach;
    map.indices.push_back(at);
    map.conditions.insert(map.conditions.end(), {at, image_[i + 2] - 1 - at});
    if (settings_.transposed) map.conditions.push_back(-mod(pixel - reach, stride));
  }
  return map;
}

IndexMap ConvTerms::in_weight(const Expr& group, const Expr& filter,
                              std::span<const Expr> term) const {
  IndexMap map{{group * filters_ + filter, term.back()}};
  if (settings_.transposed) map.indices = {group * terms_.back() + term.back(), filter};
  map.indices.insert(map.indices.end(), term.begin(), term.end() - 1);
  return map;
}

Value conv_as_reduction(const node::Conv& settings, Value image, Value weight,
                        const Shape& result) {
  Builder& builder = *image.builder;
  const ConvTerms conv(settings, image.shape(), weight.shape());
  Shape shape = result;
  shape.insert(shape.end(), conv.terms().begin(), conv.terms().end());
  const std::vector<Expr> axes = axes_of(shape);
  const std::span term = std::span(axes).subspan(result.size());
  std::vector<Expr> place(axes.begin(), axes.begin() + std::ssize(result));
  place.erase(place.begin() + 1);
  const Expr group = floor_div(axes[1], conv.filters());
  const IndexMap pixel = conv.in_image(group, place, term);
  IndexMap tap = conv.in_weight(group, mod(axes[1], conv.filters()), term);
  // A tap that meets no pixel must not spread a NaN of the weights.
  if (settings.transposed) tap.conditions = pixel.conditions;
  const Value terms = builder.pointwise(
      Op::Mul, {builder.reindex(image, shape, pixel), builder.reindex(weight, shape, tap)});
  return builder.reduce(Op::Add, terms, axis_range(static_cast<int>(result.size()), terms.rank()));
}

Value conv_as_matmul(const node::Conv& settings, Value image, Value weight, const Shape& result) {
  Builder& builder = *image.builder;
  const Value patches = patches_of(settings, image, result, weight.shape());
  const Expr filters = floor_div(result[1], settings.groups);
  const Value rows = builder.reshape(weight, {settings.groups, filters, patches.size(1)});
  const Value sums = builder.matmul(with_axes_swapped(patches, 1), with_axes_swapped(rows, 1));
  Shape by_filter = result;
  std::swap(by_filter[0], by_filter[1]);
  return with_axes_swapped(builder.reshape(with_axes_swapped(sums, 1), by_filter), 0);
}

Value weight_gradient_as_reduction(const node::Conv& settings, Value image, Value gradient,
                                   const Shape& weight) {
  Builder& builder = *image.builder;
  const ConvTerms conv(settings, image.shape(), weight);
  // The axes are the group, the weight's own, and then the batch and the pixels.
  Shape shape = weight;
  shape[0] = conv.filters();
  shape.insert(shape.begin(), settings.groups);
  const auto kept = static_cast<int>(shape.size());
  for (int axis = 0; axis < gradient.rank(); ++axis) {
    if (axis != 1) shape.push_back(gradient.size(axis));
  }
  const std::vector<Expr> axes = axes_of(shape);
  std::vector<Expr> place(axes.begin() + kept, axes.end());
  std::vector<Expr> term(axes.begin() + 3, axes.begin() + kept);
  term.push_back(axes[2]);
  const Value pixels = builder.reindex(image, shape, conv.in_image(axes[0], place, term));
  place.insert(place.begin() + 1, axes[0] * conv.filters() + axes[1]);
  const Value terms =
      builder.pointwise(Op::Mul, {pixels, builder.reindex(gradient, shape, {place})});
  return builder.reshape(builder.reduce(Op::Add, terms, axis_range(kept, terms.rank())), weight);
}

Value weight_gradient_as_matmul(const node::Conv& settings, Value image, Value gradient,
                                const Shape& weight) {
  Builder& builder = *image.builder;
  const Value patches = patches_of(settings, image, gradient.shape(), weight);
  const Value rows =
      builder.reshape(with_axes_swapped(gradient, 0),
                      {settings.groups, floor_div(weight[0], settings.groups), patches.size(2)});
  return builder.reshape(builder.matmul(rows, with_axes_swapped(patches, 1)), weight);
}

}  // namespace braze::graph
