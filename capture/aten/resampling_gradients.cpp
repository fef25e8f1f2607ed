#include "capture/aten/lowering.h"
#include "capture/aten/resize.h"

namespace braze::capture::aten {
namespace {

/// For each source element j, a run of results that has all whose coordinate, i * step + offset,
/// is from j - below to j + above.
class Readers {
 public:
  /// The runs have a margin for the rounding of coordinates, which grows with the length.
  Readers(Builder& builder, const Resize& resize, double step, double offset, double below,
          double above) {
    const double margin = 0.01 + (0x1p-21 * static_cast<double>(builder.hint(resize.to)));
    const Value source = unsqueeze(cast(iota(builder, resize.from), DType::F64), 1);
    first_ = at_least(floor((source - (below + offset)) / step + (1 - margin)), 0);
    length_ = static_cast<std::int64_t>(((below + above) / step) + (2 * margin)) + 1;
  }
  /// With a whole factor, the runs start at even distances and need no table.
  Readers(const Resize& resize, std::int64_t factor, std::int64_t lead, std::int64_t length)
      : length_(length), even_({resize.from, factor, lead}) {}

  /// As runs_from().
  [[nodiscard]] Value of(Value x, int axis) const {
    if (!even_) return runs_from(x, axis, first_, length_);
    Shape shape = with_extent(x.shape(), axis, even_->count);
    shape.insert(shape.begin() + axis + 1, length_);
    std::vector<Expr> at = axes_of(shape);
    const Expr position = at[axis] * even_->factor + at[axis + 1] - even_->lead;
    at.erase(at.begin() + axis + 1);
    return reindex(x, shape,
                   {with_extent(at, axis, position), {position, x.size(axis) - 1 - position}});
  }

 private:
  struct Even {
    Expr count;
    std::int64_t factor, lead;
  };

  Value first_;
  Expr length_;
  std::optional<Even> even_;
};

/// Nothing if no short run is sure to have all results that read an element.
std::optional<Readers> readers_of(Call& c, Mode mode, const Resize& resize) {
  const double above = mode == Mode::Cubic ? 2 : 1;
  // A linear coordinate below 0 is taken for 0, and so reads element 1 too.
  const double below = is_nearest(mode)       ? 0
                       : mode == Mode::Cubic  ? 2
                       : resize.align_corners ? 1
                                              : 1.5;
  if (const auto factor = resize.exact_factor(); factor > 1 && !resize.align_corners) {
    const auto reach = [&](double distance) {
      return static_cast<std::int64_t>(distance * static_cast<double>(*factor));
    };
    const std::int64_t lead = is_nearest(mode) ? 0 : reach(below - 0.5);
    return Readers(resize, *factor, lead, reach(below + above));
  }
  const auto known = literal_of(resize.step(constant(c[0], 0.0)));
  const auto from = resize.from.as_constant();
  const auto to = resize.to.as_constant();
  if (!known || !from || !to || from == to) return std::nullopt;
  const double step = to_double(*known);
  const double offset = mode == Mode::Nearest || resize.align_corners ? 0
                        : mode == Mode::NearestExact                  ? step / 2
                                                                      : (step / 2) - 0.5;
  // With a factor that the sizes belie, any number of results may be clamped to the last element.
  if (step <= 0 ||
      (step * static_cast<double>(*to - 1)) + offset >= static_cast<double>(*from - 1) + above)
    return std::nullopt;
  return Readers(c.builder(), resize, step, offset, below, above);
}

Value gathered_gradient(Value gradient, int axis, const Expr& from, const std::vector<Tap>& taps,
                        const Readers& readers) {
  const Value last = number(taps[0].position, from - 1);
  const Value source = unsqueeze(cast(iota(*gradient.builder, from), last.dtype()), 1);
  Value weights = constant(gradient, 0.0);
  Value reads = cast(weights, DType::Bool);
  for (const auto& [position, weight] : taps) {
    const Value matches = eq(clamp(readers.of(position, 0), 0, last), source);
    weights = weights + where(matches, readers.of(weight, 0), 0);
    reads = reads | matches;
  }
  return weighted_sums(readers.of(gradient, axis), axis, weights, reads);
}

template <Mode mode>
Value upsample_backward(Call& c) {
  Value gradient = c[0];
  // Eager copies it, whatever the factors are.
  if (mode == Mode::Cubic && gradient.shape() == c.shape()) return gradient;
  const Expr ignored = c.rank() == 4 && c.on_gpu() ? min(stays(c, 2), stays(c, 3)) : 1;
  for (int axis = 2; axis < c.rank(); ++axis) {
    Resize resize = resize_of(c, mode, 3, axis, c.shape()[axis], gradient.size(axis));
    if (const auto factor = resize.exact_factor(); factor && is_nearest(mode)) {
      gradient = c.builder().reduce(
          Op::Add, Readers(resize, *factor, 0, *factor).of(gradient, axis), {axis + 1});
      continue;
    }
    if (mode == Mode::Nearest) resize = with_shortcuts(resize, ignored);
    const std::vector<Tap> taps = taps_of(c, mode, resize);
    if (const auto readers = readers_of(c, mode, resize)) {
      gradient = gathered_gradient(gradient, axis, resize.from, taps, *readers);
      continue;
    }
    Value sums = constant(gradient, 0.0, with_extent(gradient.shape(), axis, resize.from));
    for (const auto& [position, weight] : taps) {
      sums = scatter(sums, axis, placed_at(position, axis, c.rank()),
                     gradient * placed_at(weight, axis, c.rank()), Op::Add);
    }
    gradient = sums;
  }
  return gradient;
}

template <Mode mode>
Value upsample_antialiased_backward(Call& c) {
  Value gradient = c[0];
  const bool loses_rows = c.builder().hint(gradient.size(2) - c.shape()[2]) < 0;
  for (const int axis : loses_rows ? Axes{3, 2} : Axes{2, 3}) {
    const Resize resize = resize_of(c, mode, 3, axis, c.shape()[axis], gradient.size(axis));
    if (resize.from == resize.to) continue;
    const Antialiasing filter(mode, resize, gradient);
    refuse_if(filter.step <= 0 || !resize.to.is_constant(),
              "it has one result, or a symbolic number");
    const Readers readers(c.builder(), resize, filter.step, (filter.step - 1) / 2, filter.reach,
                          filter.reach);
    const Value totals = sum(filter.weights(unsqueeze(filter.centres, 1), filter.sources()), {1});
    const Value source = unsqueeze(cast(iota(c.builder(), resize.from), gradient.dtype()), 1);
    const Value centre = readers.of(filter.centres, 0);
    // Past the last result, a run is 0.
    const Value reads = filter.covers(centre, source) & (centre > 0);
    gradient =
        weighted_sums(readers.of(gradient, axis), axis,
                      filter.weights(centre, source) / readers.of(flatten(totals), 0), reads);
  }
  return gradient;
}

}  // namespace

Lowerings resampling_gradient_ops() {
  return {
      {"upsample_nearest1d_backward upsample_nearest2d_backward upsample_nearest3d_backward",
       upsample_backward<Mode::Nearest>},
      {"_upsample_nearest_exact1d_backward _upsample_nearest_exact2d_backward "
       "_upsample_nearest_exact3d_backward",
       upsample_backward<Mode::NearestExact>},
      {"upsample_linear1d_backward upsample_bilinear2d_backward upsample_trilinear3d_backward",
       upsample_backward<Mode::Linear>},
      {"upsample_bicubic2d_backward", upsample_backward<Mode::Cubic>},
      {"_upsample_bilinear2d_aa_backward", upsample_antialiased_backward<Mode::Linear>},
      {"_upsample_bicubic2d_aa_backward", upsample_antialiased_backward<Mode::Cubic>},
  };
}

}  // namespace braze::capture::aten
