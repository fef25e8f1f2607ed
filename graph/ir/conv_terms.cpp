#include "graph/ir/conv_terms.h"

namespace braze::graph {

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

}  // namespace braze::graph
