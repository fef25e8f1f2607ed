#include "capture/onnx/formulas.h"

namespace braze::capture::onnx {
namespace {

enum AutoPad : std::uint8_t { NotSet, Valid, SameUpper, SameLower };

int auto_pad(Call& c) {
  return c.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
}

Shape kernel_of(Call& c, Value image, Value weight) {
  c.ignore({"kernel_shape"});
  refuse_if(image.rank() < 3 || image.rank() > 5, "it needs one to three spatial axes");
  demand(weight.rank() == image.rank() && !is_empty(weight.shape()),
         "its weights do not fit its input");
  Shape kernel = part(weight.shape(), 2, weight.rank());
  for (Expr& extent : kernel) extent = c.sizes.fixed(extent);
  return kernel;
}

Integers constants(const Shape& list) {
  Integers numbers;
  for (const Expr& each : list) numbers.push_back(each.constant_term());
  return numbers;
}

Value in_aten(Call& c, Value image, Value weight, const node::Conv& conv, const Shape& shape) {
  if (is_byte(image.dtype())) return c.builder.add(conv, {image, weight}, {DType::I32, shape});
  return c.aten("convolution.default",
                {as_argument(image),
                 as_argument(weight),
                 {},
                 as_argument(conv.stride),
                 as_argument(conv.padding),
                 as_argument(conv.dilation),
                 {conv.transposed},
                 as_argument(conv.output_padding),
                 {Expr(conv.groups)}},
                {image.dtype(), shape});
}

Value with_bias(Call& c, Value x) {
  return c.has(2) ? x + placed_at(c.reshaped(c[2], {x.size(1)}), 1, x.rank()) : x;
}

Value conv(Call& c) {
  const Value image = widen(c.item(0).exact());
  demand(is_float(image.dtype()), "it takes floats");
  return with_bias(c, convolve(c, image, c[1]));
}

Value fused_conv(Call& c) {
  Value x = conv(c);
  if (c.has(3)) x = x + c.expanded(c[3], x.shape());
  const auto settings = c.attribute("activation_params", std::optional(std::vector<double>()));
  if (!c.has("activation")) return x;
  return activate(c, c.text("activation"), x, [&](std::string_view name, double usual) {
    const std::size_t position = name == "alpha" ? 0 : 1;
    return position < settings.size() ? settings[position] : usual;
  });
}

Value conv_transpose(Call& c) {
  const Value image = c[0], weight = c[1];
  demand(is_float(image.dtype()), "it takes floats");
  const Shape kernel = kernel_of(c, image, weight);
  const std::size_t spatial = kernel.size();
  const Shape stride = window_setting(c, "strides", spatial, 1),
              dilation = window_setting(c, "dilations", spatial, 1);
  const Shape pads = window_setting(c, "pads", 2 * spatial, 0),
              extra = window_setting(c, "output_padding", spatial, 0);
  const Integers wanted = c.list("output_shape");
  const int mode = auto_pad(c);
  const std::int64_t groups = c.positive("group", 1);
  c.sizes.require_equal(image.size(1), weight.size(0));
  c.sizes.require_equal(mod(image.size(1), groups), 0);
  demand(wanted.empty() || wanted.size() >= spatial, "its output_shape is malformed");

  node::Conv settings{constants(stride), {}, constants(dilation), {}, groups, true};
  Shape shape{image.size(0), weight.size(1) * groups}, before(2), after(2);
  for (std::size_t k = 0; k < spatial; ++k) {
    const Expr size = image.size(static_cast<int>(k) + 2);
    const Expr full = (size - 1) * stride[k] + (kernel[k] - 1) * dilation[k] + 1;
    Expr front = pads[k], back = pads[spatial + k];
    if (!wanted.empty() || mode >= SameUpper) {
      const Expr excess = full + extra[k] -
                          (wanted.empty() ? size * stride[k] : wanted[wanted.size() - spatial + k]);
      refuse_if(wanted.empty() && c.sizes.fixed(excess) < 0,
                "ONNX and ONNX Runtime disagree on its size, as its stride exceeds its window");
      const Expr cut = std::max<std::int64_t>(c.sizes.fixed(excess), 0);
      front = mode == SameUpper ? floor_div(cut, 2) : ceil_div(cut, 2);
      back = c.sizes.fixed(excess) - front;
    }
    demand(c.sizes.is_at_most(1, full + extra[k] - front - back), "its padding leaves nothing");
    const bool is_built_in = front == back && provably_lt(extra[k], stride[k]);
    settings.padding.push_back(is_built_in ? front.constant_term() : 0);
    settings.output_padding.push_back(is_built_in ? extra[k].constant_term() : 0);
    shape.push_back(is_built_in ? full + extra[k] - front - back : full);
    before.push_back(is_built_in ? 0 : -front);
    after.push_back(is_built_in ? 0 : extra[k] - back);
  }
  return with_bias(c, padded(in_aten(c, image, weight, settings, shape), before, after));
}

Value col2im(Call& c) {
  const Value columns = c.with_rank(0, 3);
  const Integers pixels = c.integers(1), block = c.integers(2);
  const auto is_size = [](std::int64_t size) { return size > 0 && size <= INT32_MAX; };
  demand(pixels.size() == block.size() && block.size() <= kMostOnnxAxes / 2 &&
             std::ranges::all_of(pixels, is_size) && std::ranges::all_of(block, is_size),
         "its shapes are malformed");
  const Shape kernel(block.begin(), block.end());
  const Shape batch{columns.size(0), floor_div(columns.size(1), numel(kernel))};
  const Shape image = joined(batch, {pixels.begin(), pixels.end()});
  const Window window(c, constant(columns, 0.0, image), kernel);
  const Value taps =
      transposed(c.reshaped(columns, joined(batch, {numel(kernel), columns.size(2)})));
  return sum_of_taps(c.reshaped(taps, joined(joined(batch, window.counts), kernel)), image,
                     window.sliding);
}

}  // namespace

Shape window_setting(Call& c, std::string_view name, std::size_t length, std::int64_t least) {
  const Integers given = c.list(name, Integers(length, least));
  const auto fits = [&](std::int64_t value) { return value >= least && value <= INT32_MAX; };
  demand(given.size() == length && std::ranges::all_of(given, fits), "its {} are malformed", name);
  return {given.begin(), given.end()};
}

Window::Window(Call& c, Value image, const Shape& kernel, bool rounds_up) {
  const std::size_t spatial = kernel.size();
  demand(spatial > 0 && std::cmp_equal(spatial + 2, image.rank()),
         "its kernel does not fit its input");
  const Shape pads = window_setting(c, "pads", 2 * spatial, 0);
  const int mode = auto_pad(c);
  sliding = {kernel,
             window_setting(c, "strides", spatial, 1),
             {},
             window_setting(c, "dilations", spatial, 1)};
  for (std::size_t k = 0; k < spatial; ++k) {
    const Expr size = image.size(static_cast<int>(k) + 2), stride = sliding.stride[k];
    const Expr reach = (kernel[k] - 1) * sliding.dilation[k] + 1;
    Expr front = mode == NotSet ? pads[k] : 0, back = mode == NotSet ? pads[spatial + k] : 0;
    if (mode >= SameUpper) {
      const Expr missing = c.sizes.larger((ceil_div(size, stride) - 1) * stride + reach - size, 0);
      front = mode == SameUpper ? floor_div(missing, 2) : ceil_div(missing, 2);
      back = missing - front;
    }
    const Expr room = size + front + back - reach;
    // A window may hang over the end, but may not start in the padding there.
    const Expr count =
        rounds_up ? c.sizes.smaller(ceil_div(room, stride) + 1, ceil_div(size + front, stride))
                  : floor_div(room, stride) + 1;
    demand(c.sizes.is_at_most(1, count), "its window is larger than its padded input");
    sliding.padding.push_back(front);
    after.push_back(back);
    counts.push_back(count);
  }
}

Value convolve(Call& c, Value image, Value weight, std::optional<Value> zero) {
  const Window window(c, image, kernel_of(c, image, weight));
  const Sliding& sliding = window.sliding;
  const std::int64_t groups = c.positive("group", 1);
  c.sizes.require_equal(image.size(1), weight.size(1) * groups);
  c.sizes.require_equal(mod(weight.size(0), groups), 0);
  const Integers none(window.counts.size());
  node::Conv settings{constants(sliding.stride), none, constants(sliding.dilation), none, groups};
  const Shape before = joined({0, 0}, sliding.padding), after = joined({0, 0}, window.after);
  if (zero) {
    const Value inside = padded(c.builder.literal(1.0, DType::Bool, image.shape()), before, after);
    image = where(inside, padded(image, before, after), *zero);
  } else if (before == after && std::ranges::all_of(before, &Expr::is_constant)) {
    settings.padding = constants(sliding.padding);
  } else {
    image = padded(image, before, after);
  }
  return in_aten(c, image, weight, settings,
                 joined({image.size(0), weight.size(0)}, window.counts));
}

Lowerings convolution_ops() {
  return {
      {"Conv", conv},
      {".FusedConv", fused_conv},
      {"ConvTranspose", conv_transpose},
      {"Col2Im", col2im},
  };
}

}  // namespace braze::capture::onnx
