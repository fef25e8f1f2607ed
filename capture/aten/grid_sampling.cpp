#include "capture/aten/interpolation.h"
#include "capture/aten/lowering.h"

namespace braze::capture::aten {
namespace {

enum class Interpolation : std::uint8_t { Linear, Nearest, Cubic };
enum class Padding : std::uint8_t { Zeros, Border, Reflection };

class GridSampler {
 public:
  GridSampler(Call& c, Interpolation interpolation, Padding padding, bool align_corners)
      : image_(c[0]), shape_(c.shape()), padding_(padding), align_corners_(align_corners) {
    const int rank = c.rank();
    for (int axis = 2; axis < rank; ++axis) {
      // The grid lists x before y before z.
      const Value unit = unsqueeze(select(c[1], rank - 1, rank - 1 - axis), 1);
      taps_.push_back(taps_at(unit, number(unit, image_.size(axis)), interpolation));
    }
  }

  /// Interpolates along the axes after those that `positions` fixes.
  [[nodiscard]] Value sample(const Values& positions = {}) const {
    if (positions.size() == taps_.size()) return pixel(positions);
    std::optional<Value> blend;
    for (const auto& [position, weight] : taps_[positions.size()]) {
      Values more = positions;
      more.push_back(position);
      const Value term = sample(more) * weight;
      blend = blend ? *blend + term : term;
    }
    return *blend;
  }

 private:
  [[nodiscard]] std::vector<Tap> taps_at(Value unit, Value size,
                                         Interpolation interpolation) const {
    const Value coordinate =
        align_corners_ ? (unit + 1) * ((size - 1) / 2) : (unit + 1) * (size / 2) - 0.5;
    if (interpolation == Interpolation::Linear) return linear_taps(padded(coordinate, size));
    if (interpolation == Interpolation::Nearest) {
      return {{apply(Op::Round, {padded(coordinate, size)}), constant(unit, 1.0)}};
    }
    std::vector<Tap> taps = cubic_taps(coordinate);
    for (Tap& tap : taps) tap.position = padded(tap.position, size);
    return taps;
  }

  [[nodiscard]] Value padded(Value coordinate, Value size) const {
    if (padding_ == Padding::Zeros) return coordinate;
    if (padding_ == Padding::Reflection) {
      const double edge = align_corners_ ? 0 : -0.5;
      const Value period = 2 * (align_corners_ ? size - 1 : size);
      const Value distance = abs(coordinate - edge);
      const Value phase = distance - floor(distance / period) * period;
      coordinate = minimum(phase, period - phase) + edge;
    }
    // A NaN becomes 0.
    return where(coordinate > 0, at_most(coordinate, size - 1), 0);
  }

  [[nodiscard]] Value pixel(const Values& positions) const {
    IndexMap map{part(axes_of(shape_), 0, 2)};
    Values operands;
    std::optional<Value> inside;
    for (const Value position : positions) {
      const int k = static_cast<int>(operands.size());
      const Value within = is_within(position, image_.size(k + 2));
      inside = inside ? *inside & within : within;
      map.indices.push_back(index_operand(k, image_.size(k + 2)));
      operands.push_back(cast(position, DType::I64));
    }
    return where(*inside, image_.builder->reindex(image_, shape_, map, operands), 0);
  }

  Value image_;
  Shape shape_;
  Padding padding_;
  bool align_corners_;
  std::vector<std::vector<Tap>> taps_;  ///< For each spatial axis.
};

Value grid_sampler(Call& c) {
  const auto interpolation = static_cast<Interpolation>(c.integer(2));
  return GridSampler(c, interpolation, static_cast<Padding>(c.integer(3)), c.flag(4)).sample();
}

Value cudnn_grid_sampler(Call& c) {
  return GridSampler(c, Interpolation::Linear, Padding::Zeros, true).sample();
}

}  // namespace

Lowerings grid_sampling_ops() {
  return {
      {"grid_sampler_2d grid_sampler_3d", grid_sampler},
      {"cudnn_grid_sampler", cudnn_grid_sampler},
  };
}

}  // namespace braze::capture::aten
