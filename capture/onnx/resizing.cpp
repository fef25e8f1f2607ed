#include <cmath>

#include "capture/aten/interpolation.h"
#include "capture/onnx/formulas.h"

namespace braze::capture::onnx {
namespace {

constexpr std::int64_t kMostTaps = 256;

enum Mode : std::uint8_t { Nearest, Linear, Cubic };
enum Transform : std::uint8_t {
  HalfPixel,
  Symmetric,
  PyTorchHalfPixel,
  AlignCorners,
  Asymmetric,
  Crop
};
enum Rounding : std::uint8_t { HalfDown, HalfUp, Down, Up };

/// The resizing of one axis.
struct Target {
  int axis = 0;
  Expr size;
  std::optional<double> scale = {};  ///< Unless it is the quotient of the sizes.
};

class Resizer {
 public:
  Resizer(Call& c, bool is_old)
      : c_(c),
        is_old_(is_old),
        mode_(c.choice("mode", {"nearest", "linear", "cubic"})),
        transform_(is_old ? Asymmetric
                          : c.choice("coordinate_transformation_mode",
                                     {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",
                                      "align_corners", "asymmetric", "tf_crop_and_resize"})),
        rounding_(is_old ? Down
                         : c.choice("nearest_mode",
                                    {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})) {
  }

  Value run() {
    const std::vector<Target> all = targets();
    const std::optional<Value> region = is_old_ ? std::nullopt : c_.optional(1);
    const bool is_whole = !is_float(c_.dtype(0));
    refuse_if(is_whole && mode_ != Nearest, "it interpolates integers");
    Value x = c_[0];
    std::optional<Value> is_outside;
    for (int k = static_cast<int>(all.size()) - 1; k >= 0; --k) {
      const Target& target = all[k];
      const Expr from = x.size(target.axis);
      if (transform_ != Crop && target.size == from && target.scale.value_or(1) == 1) continue;
      demand(from != 0 && c_.sizes.is_at_most(1, target.size), "it resizes to or from nothing");
      if (const auto repeated = repeat(x, target)) {
        x = *repeated;
        continue;
      }
      Value at = coordinates(target, from);
      if (transform_ == Crop) {
        demand(region.has_value(), "it has no roi");
        const Value ends = cast(c_.reshaped(region.value(), {2, all.size()}), DType::F32);
        const Value low = select(select(ends, 1, k), 0, 0), high = select(select(ends, 1, k), 0, 1);
        const Value last = number(at, from - 1);
        at = c_.sizes.are_equal(target.size, 1)
                 ? at + 0.5 * (low + high) * last
                 : low * last + at * (high - low) * last / number(at, target.size - 1);
        const Value outside = placed_at((at < 0) | (at > last), target.axis, x.rank());
        is_outside = is_outside ? *is_outside | outside : outside;
      }
      x = mode_ == Nearest ? index_select(x, target.axis, rounded(at)) : interpolate(x, target, at);
    }
    return is_outside ? where(*is_outside, extrapolation_, x) : x;
  }

 private:
  std::vector<Target> targets() {
    const Value x = c_.tensor(0);
    const Axes axes = c_.has("axes") ? checked_axes(c_.list("axes"), x.rank()) : all_axes(x);
    const int policy =
        c_.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
    const int position = is_old_ ? 1 : 2;
    std::vector<double> scales = c_.has(position)
                                     ? c_.reals(position)
                                     : c_.attribute("scales", std::optional(std::vector<double>()));
    const Shape sizes = c_.has(3) ? c_.exprs(3) : Shape();
    demand(
        std::min(scales.size(), sizes.size()) == 0 && scales.size() + sizes.size() == axes.size(),
        "it needs a scale or a size for each axis");
    std::vector<Target> all;
    for (std::size_t k = 0; k < axes.size(); ++k) {
      all.push_back(scales.empty() ? Target{axes[k], sizes[k]} : by_scale(axes[k], scales[k]));
      if (!scales.empty() && is_old_)
        refuse_if(mode_ == Nearest && scales[k] < 1, "its old form shrinks");
    }
    if (policy == 0 || sizes.empty()) return all;
    const auto extent = [&](const Target& each) {
      return static_cast<double>(c_.sizes.fixed(x.size(each.axis)));
    };
    for (const Target& each : all)
      scales.push_back(static_cast<double>(c_.sizes.fixed(each.size)) / extent(each));
    const double scale = checked(policy == 1 ? std::ranges::min(scales) : std::ranges::max(scales));
    for (Target& each : all) each = {each.axis, std::llround(scale * extent(each)), scale};
    return all;
  }

  static double checked(double scale) {
    demand(scale > 0 && scale < kMostTaps * kMostTaps, "a scale is {}", scale);
    return scale;
  }

  Target by_scale(int axis, double scale) {
    const Value from = cast(c_.builder.index(c_.tensor(0).size(axis)), DType::F32);
    return {axis, c_.exprs(floor(from * checked(scale)))[0], scale};
  }

  /// Nearest neighbours at a whole factor are a view.
  [[nodiscard]] std::optional<Value> repeat(Value x, const Target& target) const {
    const auto factor = exact_div(target.size, x.size(target.axis)).value_or(0).as_constant();
    const bool repeats = transform_ == Asymmetric
                             ? rounding_ == Down
                             : transform_ <= PyTorchHalfPixel && rounding_ <= HalfUp;
    if (mode_ != Nearest || !repeats || factor.value_or(0) < 1 ||
        target.scale.value_or(*factor) != static_cast<double>(*factor))
      return std::nullopt;
    const Shape shape = with_extent(x.shape(), target.axis, target.size);
    const std::vector<Expr> at = axes_of(shape);
    return reindex(x, shape, {with_extent(at, target.axis, floor_div(at[target.axis], *factor))});
  }

  /// Where each result lies in the source. For a crop, just its position.
  Value coordinates(const Target& target, const Expr& from) {
    const Value at = cast(iota(c_.builder, target.size), DType::F32);
    const Value source = number(at, from), size = number(at, target.size);
    const Value scale = target.scale ? constant(at, *target.scale) : size / source;
    if (transform_ == Crop) return at;
    if (transform_ == Asymmetric) return at / scale;
    if (transform_ == AlignCorners) {
      refuse_if(target.scale && std::abs(*target.scale * static_cast<double>(c_.sizes.hint(from)) -
                                         static_cast<double>(c_.sizes.hint(target.size))) > 1e-3,
                "ONNX and ONNX Runtime disagree on aligned corners at a size that is not whole");
      return at * (source - 1) / maximum(size - 1, 1);
    }
    const Value centre = (at + 0.5) / scale - 0.5;
    if (transform_ == Symmetric) return source / 2 * (1 - size / (scale * source)) + centre;
    return transform_ == PyTorchHalfPixel ? where(size > 1, centre, 0) : centre;
  }

  [[nodiscard]] Value rounded(Value at) const {
    if (rounding_ == HalfUp || rounding_ == Down) return floor(rounding_ == Down ? at : at + 0.5);
    return apply(Op::Ceil, {rounding_ == Up ? at : at - 0.5});
  }

  Value interpolate(Value x, const Target& target, Value at) {
    const Expr from = x.size(target.axis);
    const auto fixed = [&](const Expr& size) { return static_cast<double>(c_.sizes.fixed(size)); };
    // Shrinking widens the filter.
    const double scale =
        antialiases_ ? std::min(target.scale.value_or(fixed(target.size) / fixed(from)), 1.0) : 1;
    const double reach = std::ceil((mode_ == Linear ? 1 : 2) / scale);
    refuse_if(2 * reach > kMostTaps, "its filter is too wide");
    const Value below = floor(at);
    std::vector<Tap> taps;
    Value all_weights = constant(at, 0.0);
    for (int offset = 1 - static_cast<int>(reach); offset <= reach; ++offset) {
      const Value position = below + offset, distance = abs(at - position) * scale;
      Value weight = mode_ == Linear ? at_least(1 - distance, 0)
                                     : where(distance <= 1, cubic_near(distance, cubic_),
                                             where(distance < 2, cubic_far(distance, cubic_), 0));
      if (excludes_outside_) weight = where(is_within(position, from), weight, 0);
      taps.push_back({position, weight});
      all_weights = all_weights + weight;
    }
    std::optional<Value> result;
    for (const auto& [position, weight] : taps) {
      const Value share = antialiases_ || excludes_outside_ ? weight / all_weights : weight;
      const Value term = index_select(x, target.axis, position) *
                         placed_at(cast(share, x.dtype()), target.axis, x.rank());
      result = result ? *result + term : term;
    }
    return result.value();
  }

  Call& c_;
  bool is_old_;
  int mode_, transform_, rounding_;
  bool antialiases_ = c_.flag("antialias");
  bool excludes_outside_ = c_.flag("exclude_outside");
  double cubic_ = c_.real("cubic_coeff_a", -0.75);
  double extrapolation_ = c_.real("extrapolation_value", 0);
};

Value grid_sample(Call& c) {
  const Value image = c[0];
  const int rank = image.rank();
  refuse_if(rank != 4 && rank != 5, "it needs two or three spatial axes");
  const Value grid = cast(c.with_rank(1, rank), image.dtype());
  c.sizes.require_equal({grid.size(0), grid.size(-1)}, {image.size(0), rank - 2});
  const int mode = c.choice("mode", {"linear", "nearest", "cubic", "bilinear", "", "bicubic"}) % 3;
  const int padding = c.choice("padding_mode", {"zeros", "border", "reflection"});
  return c.aten(
      "grid_sampler_2d.default",
      {as_argument(image),
       as_argument(grid),
       {Expr(mode)},
       {Expr(padding)},
       {c.flag("align_corners")}},
      {image.dtype(), joined({image.size(0), image.size(1)}, part(grid.shape(), 1, rank - 1))});
}

}  // namespace

Lowerings resizing_ops() {
  return {
      {"Resize Upsample",
       +[](Call& c) { return Resizer(c, c.node.opset < 11 || c.node.op != "Resize").run(); }},
      {"GridSample .GridSample", grid_sample},
  };
}

}  // namespace braze::capture::onnx
