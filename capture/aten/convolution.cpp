#include "capture/aten/lowering.h"
#include "graph/ir/conv_terms.h"

namespace braze::capture::aten {
namespace {

Shape pixels_of(const Shape& shape) { return part(shape, 2, static_cast<int>(shape.size())); }

/// The stride, padding, dilation, transposed, output_padding and groups, from argument `first` on.
node::Conv settings_of(Call& c, int first) {
  const int spatial = c.tensor(0).rank() - 2;
  refuse_if(spatial < 1 || spatial > 3, "it needs one to three spatial axes");
  refuse_if(is_empty(c.tensor(0).shape()) || is_empty(c.tensor(1).shape()), "a tensor is empty");
  refuse_if(c.tensor(0).dtype() != c.tensor(1).dtype(), "the dtypes differ");
  node::Conv settings{.stride = c.integers(first, spatial),
                      .padding = c.integers(first + 1, spatial),
                      .dilation = c.integers(first + 2, spatial),
                      .output_padding = c.integers(first + 4, spatial),
                      .groups = c.integer(first + 5),
                      .transposed = c.flag(first + 3)};
  if (!settings.transposed) settings.output_padding.assign(spatial, 0);
  return settings;
}

/// Large windows that tile the image, as at the start of a vision transformer.
bool embeds_patches(const Shape& kernel, const node::Conv& settings) {
  constexpr int kLeastTaps = 65;
  for (std::size_t i = 0; i < kernel.size(); ++i) {
    if (kernel[i] != settings.stride[i] || settings.padding[i] != 0 || settings.dilation[i] != 1)
      return false;
  }
  return !settings.transposed && settings.groups == 1 && provably_le(kLeastTaps, numel(kernel));
}

/// Gathering such windows costs no more than any change of layout, and leaves a plain matmul.
Value embed_patches(Value image, Value weight, const Shape& shape) {
  const Shape kernel = pixels_of(weight.shape());
  const Shape places = joined({shape[0]}, pixels_of(shape));
  const Shape gathered = joined(joined(places, {weight.size(1)}), kernel);
  const std::vector<Expr> axes = axes_of(gathered);
  std::vector<Expr> at{axes[0], axes[places.size()]};
  for (std::size_t i = 0; i < kernel.size(); ++i)
    at.push_back(axes[1 + i] * kernel[i] + axes[places.size() + 1 + i]);
  const Expr depth = weight.size(1) * numel(kernel);
  const Value rows =
      image.builder->matmul(reshape(reindex(image, gathered, {at}), {numel(places), depth}),
                            transposed(reshape(weight, {shape[1], depth})));
  Axes order = axis_range(0, image.rank() - 1);
  order.insert(order.begin() + 1, image.rank() - 1);
  return permute(reshape(rows, joined(places, {shape[1]})), order);
}

Value convolve(Value image, Value weight, const node::Conv& settings, const Shape& shape) {
  if (!is_float(image.dtype())) return conv_as_reduction(settings, image, weight, shape);
  return embeds_patches(pixels_of(weight.shape()), settings)
             ? embed_patches(image, weight, shape)
             : image.builder->conv(image, weight, settings, shape);
}

Value convolution(Call& c) {
  refuse_if(c.dtype() == DType::Bool, "it does not take bool");
  const Value result = convolve(c[0], c[1], settings_of(c, 3), c.shape());
  return c.has(2) ? result + placed_at(c[2], 1, c.rank()) : result;
}

/// The opposite convolution, which may cover a little more than the image.
Value image_gradient(Value gradient, Value weight, node::Conv settings, const Shape& image) {
  settings.transposed = !settings.transposed;
  Shape shape = image;
  for (std::size_t i = 0; i < settings.stride.size(); ++i) {
    const int axis = static_cast<int>(i) + 2;
    const std::int64_t stride = settings.stride[i];
    const Expr reach = settings.dilation[i] * (weight.size(axis) - 1) + 1 - 2 * settings.padding[i];
    if (settings.transposed) {
      const Expr covered = (gradient.size(axis) - 1) * stride + reach;
      settings.output_padding[i] = (image[axis] - covered).as_constant().value_or(stride - 1);
      shape[axis] = covered + settings.output_padding[i];
    } else {
      shape[axis] += settings.output_padding[i] / stride;
      settings.output_padding[i] = 0;
    }
  }
  return reindex(convolve(gradient, weight, settings, shape), image, {axes_of(image)});
}

Value weight_gradient(Value gradient, Value image, node::Conv settings, const Shape& weight) {
  if (std::exchange(settings.transposed, false)) std::swap(gradient, image);
  settings.output_padding.assign(settings.stride.size(), 0);
  return image.builder->add(node::ConvWeightGradient{std::move(settings)}, {image, gradient},
                            {image.dtype(), weight});
}

Values convolution_backward(Call& c) {
  const node::Conv settings = settings_of(c, 4);
  const Value gradient = c.wide(0);
  refuse_if(!is_float(gradient.dtype()), "it takes only floats");
  return {image_gradient(gradient, c.wide(2), settings, c.tensor(1).shape()),
          weight_gradient(gradient, c.wide(1), settings, c.tensor(2).shape()),
          sum(gradient, axes_except(gradient, 1))};
}

}  // namespace

Lowerings convolution_ops() {
  return {
      {"convolution _convolution", convolution},
      {"convolution_backward", convolution_backward},
  };
}

}  // namespace braze::capture::aten
