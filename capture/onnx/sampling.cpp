#include "capture/aten/interpolation.h"
#include "capture/onnx/formulas.h"

// The ops that interpolate an image at positions from data. They work with the channels last, so
// that one position serves a whole vector.

namespace braze::capture::onnx {
namespace {

constexpr std::int64_t kMostSamples = 4096;

/// The four terms of a bilinear interpolation, in which a tap outside the image gives 0. The last
/// axes of `shape` are those of the image's channels.
Values bilinear_terms(Value image, const Shape& shape, Value batch, Value y, Value x) {
  const int rank = static_cast<int>(shape.size());
  const IndexMap map{joined({index_operand(0, image.size(0)), index_operand(1, image.size(1)),
                             index_operand(2, image.size(2))},
                            part(axes_of(shape), rank - (image.rank() - 3), rank))};
  Values terms;
  for (const auto& [row, row_weight] : linear_taps(y)) {
    for (const auto& [column, column_weight] : linear_taps(x)) {
      const Value pixel = image.builder->reindex(
          image, shape, map, {batch, cast(row, DType::I64), cast(column, DType::I64)});
      const Value is_inside = is_within(row, image.size(1)) & is_within(column, image.size(2));
      terms.push_back(where(is_inside, row_weight * column_weight * pixel, 0));
    }
  }
  return terms;
}

Value added(const Values& terms) { return terms[0] + terms[1] + terms[2] + terms[3]; }

/// Where the samples of RoiAlign lie along one axis, on [region, row, column, y, x, channel].
struct Samples {
  static constexpr int kRank = 6;

  Samples(Call& c, int axis, Value regions, const Expr& pixels)
      : bins(c.positive(axis == 0 ? "output_height" : "output_width", 1)) {
    const bool is_centred =
        c.node.opset >= 16 &&
        c.choice("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"}) == 0;
    const auto edge = [&](int column) {
      return placed_at(select(regions, 1, column), 0, kRank) * c.real("spatial_scale", 1) -
             (is_centred ? 0.5 : 0.0);
    };
    const Value start = edge(1 - axis), length = edge(3 - axis) - start;
    const Value bin = (is_centred ? length : at_least(length, 1)) / number(start, bins);
    const std::int64_t ratio = c.integer("sampling_ratio", 0);
    demand(ratio >= 0, "its sampling_ratio is negative");
    per_bin = constant(start, ratio);
    most = ratio;
    if (ratio == 0) {
      // Each region has its own number, so all take the largest and mask the rest.
      per_bin = where(bin > 0, apply(Op::Ceil, {bin}), 0);
      const Value largest = c.builder.reduce(Op::Maximum, per_bin, all_axes(per_bin));
      most = c.exprs(cast(clamp(largest, 1, kMostSamples + 1), DType::I64))[0];
    }
    refuse_if(!c.sizes.is_at_most(most, kMostSamples), "it takes too many samples of a bin");
    const auto along = [&](const Expr& extent, int own) {
      return placed_at(cast(iota(c.builder, extent), start.dtype()), own, kRank);
    };
    const Value sample = along(most, 3 + axis), size = number(start, pixels);
    const Value exact = start + along(bins, 1 + axis) * bin + (sample + 0.5) * bin / per_bin;
    is_taken = sample < per_bin;
    // One within a pixel of the image moves to its edge, and any other outside all taps.
    at = where(is_taken & (exact >= -1) & (exact <= size), clamp(exact, 0, size - 1), -2);
  }

  Expr bins, most;
  Value per_bin, is_taken, at;
};

Value roi_align(Call& c) {
  const Value image = moved(c.with_rank(0, 4), 1, 3), batch = cast(c.with_rank(2, 1), DType::I64);
  demand(is_float(image.dtype()) && !is_empty(image.shape()), "it needs an image of floats");
  const Value regions = cast(c.with_rank(1, 2), image.dtype());
  c.sizes.require_equal(regions.shape(), {batch.size(0), 4});
  const Samples y(c, 0, regions, image.size(1)), x(c, 1, regions, image.size(2));
  c.builder.require(is_within(batch, image.size(0)), ErrorKind::Index,
                    "RoiAlign: a batch index is out of range");
  const Values terms =
      bilinear_terms(image, {batch.size(0), y.bins, x.bins, y.most, x.most, image.size(3)},
                     placed_at(batch, 0, Samples::kRank), y.at, x.at);
  const Value taken = y.per_bin * x.per_bin;
  const auto pooled = [&] {
    if (c.choice("mode", {"avg", "max"}) == 0) return sum(added(terms), {3, 4}) / maximum(taken, 1);
    // The standard takes the largest term, not the largest sample.
    const Value best = maximum(maximum(terms[0], terms[1]), maximum(terms[2], terms[3]));
    return where(taken > 0,
                 reduce(Op::Maximum, where(y.is_taken & x.is_taken, best, -kInfinity), {3, 4}), 0);
  }();
  return moved(select(select(pooled, 4, 0), 3, 0), 3, 1);
}

/// Gathers the taps of each window, for a matmul per group.
Value deform_conv(Call& c) {
  refuse_if(c[0].rank() != 4, "it needs two spatial axes");
  const Value image = c[0], weight = c.with_rank(1, 4);
  demand(is_float(image.dtype()) && !is_empty(image.shape()) && !is_empty(weight.shape()),
         "it needs an image and weights of floats");
  c.ignore({"kernel_shape"});
  const Shape kernel{c.sizes.fixed(weight.size(2)), c.sizes.fixed(weight.size(3))};
  const Window window(c, image, kernel);
  const Expr batch = image.size(0), channels = c.sizes.fixed(image.size(1));
  const Expr filters = c.sizes.fixed(weight.size(0)), taps = numel(kernel);
  const std::int64_t groups = c.positive("group", 1), sets = c.positive("offset_group", 1);
  c.sizes.require_equal({channels, mod(channels, sets), mod(filters, groups)},
                        {weight.size(1) * groups, 0, 0});

  // [batch, row, column, tap's row, tap's column, offset group, channel]
  const Shape places = joined(joined(joined({batch}, window.counts), kernel), {sets, 1});
  const auto per_place = [&](int input, std::int64_t width) {
    c.sizes.require_equal(c[input].shape(), joined({batch, sets * taps * width}, window.counts));
    const Shape given = joined({batch, sets, kernel[0], kernel[1], width}, window.counts);
    return permute(c.reshaped(c[input], given), {0, 5, 6, 2, 3, 1, 4});
  };
  const auto coordinate = [&](int k) {
    const auto& [unused, stride, padding, dilation] = window.sliding;
    const std::vector<Expr> at = axes_of(places);
    const Expr regular = at[1 + k] * stride[k] - padding[k] + at[3 + k] * dilation[k];
    return cast(c.builder.index(regular, places), image.dtype()) + slice(per_place(2, 2), 6, k, 1);
  };
  const Expr width = floor_div(channels, sets);
  const Value source =
      reshape(moved(image, 1, 3), {batch, image.size(2), image.size(3), sets, width});
  Value columns =
      added(bilinear_terms(source, with_extent(places, 6, width),
                           placed_at(iota(c.builder, batch), 0, 7), coordinate(0), coordinate(1)));
  if (c.has(4)) columns = columns * per_place(4, 1);

  const Expr rows = batch * numel(window.counts), depth = floor_div(channels, groups);
  const Value a = moved(reshape(columns, {rows, taps, groups, depth}), 2, 0);
  const Value b =
      c.reshaped(moved(weight, 1, 3), {groups, floor_div(filters, groups), taps * depth});
  Value result = matmul(c, reshape(a, {groups, rows, taps * depth}), transposed(b));
  result = reshape(moved(result, 0, 1), joined(joined({batch}, window.counts), {filters}));
  return moved(c.has(3) ? result + c.reshaped(c[3], {filters}) : result, 3, 1);
}

}  // namespace

Lowerings sampling_ops() { return {{"RoiAlign", roi_align}, {"DeformConv", deform_conv}}; }

}  // namespace braze::capture::onnx
