#include "capture/aten/layers.h"
#include "capture/aten/lowering.h"

namespace braze::capture::aten {
namespace {

enum class Reduction : std::uint8_t { None, Mean, Sum };

Reduction reduction(Call& c, int i) {
  refuse_if(c.integer(i) < 0 || c.integer(i) > 2, "the reduction is unknown");
  return static_cast<Reduction>(c.integer(i));
}

Value reduced(Call& c, int i, Value losses) {
  if (reduction(c, i) == Reduction::None) return losses;
  const Value all = total(c.rounded(losses));
  return reduction(c, i) == Reduction::Sum ? all : all / number(all, count(losses));
}

/// The gradient of an elementwise loss with these slopes. Argument 0 is that of its result.
Value chained(Call& c, int i, Value slopes) {
  if (reduction(c, i) != Reduction::Mean) return slopes * c[0];
  return slopes * (c[0] / number(slopes, count(slopes)));
}

Value weighted(Call& c, int i, Value x) { return affine(x, c.optional_wide(i), std::nullopt); }

/// The targets of a negative log likelihood, with an axis of extent 1 for the classes.
struct Targets {
  int class_axis;
  Value classes;
  Value counted;
  Value weights;
};

/// From argument `first` on: scores, targets, weights, reduction and the ignored class.
Targets targets_of(Call& c, int first) {
  const Value scores = c[first];
  const int axis = scores.rank() == 1 ? 0 : 1;
  const DType dtype = c.tensor(first + 1).dtype();
  refuse_if(dtype != DType::I64 && dtype != DType::U8, "the targets are not int64");
  const Value given = reshape(c.as(first + 1, DType::I64), with_extent(scores.shape(), axis, 1));
  const Value counted = ne(given, c.as(first + 4, DType::I64));
  const Value classes =
      c.checked_index(where(counted, given, 0), scores.size(axis), ErrorKind::Index);
  const Value weights =
      c.has(first + 2) ? index_select(flatten(c[first + 2]), 0, classes) : constant(scores, 1.0);
  return {axis, classes, counted, weights};
}

Values nll_loss(Call& c) {
  const auto [axis, classes, counted, weights] = targets_of(c, 0);
  const Value losses = where(counted, -gather(c[0], axis, classes) * weights, 0);
  const Value weight = total(where(counted, weights, 0));
  if (reduction(c, 3) == Reduction::None) return {losses, axis == 0 ? weight : c.filled(0, 1)};
  return {reduction(c, 3) == Reduction::Sum ? total(losses) : total(losses) / weight, weight};
}

Value nll_loss_backward(Call& c) {
  const auto [axis, classes, counted, weights] = targets_of(c, 1);
  Value gradient = count(c[0]) == 1 ? reshape(c[0], {}) : reshape(c[0], classes.shape());
  if (reduction(c, 4) == Reduction::Mean) gradient = gradient / c[6];
  return where(eq(positions(c[1], axis), classes), where(counted, -gradient * weights, 0), 0);
}

Value smooth_l1_loss(Call& c) {
  const Value gap = abs(c[0] - c[1]);
  const Value beta = c.unrounded(3);
  return reduced(c, 2, where(gap < beta, 0.5 * gap * gap / beta, gap - 0.5 * beta));
}

Value smooth_l1_loss_backward(Call& c) {
  const Value gap = c[1] - c[2];
  return chained(c, 3, where(abs(gap) >= c.unrounded(4), sign(gap), gap / c.unrounded(4)));
}

Value huber_loss(Call& c) {
  const Value gap = abs(c[0] - c[1]);
  const Value delta = c.unrounded(3);
  return reduced(c, 2, where(gap < delta, 0.5 * gap * gap, delta * (gap - 0.5 * delta)));
}

Value binary_cross_entropy(Call& c) {
  constexpr int kLowestLog = -100;
  for (const int i : {0, 1}) {
    c.require(
        (c[i] >= 0) & (c[i] <= 1), ErrorKind::Runtime,
        fmt::format("all elements of {} should be between 0 and 1", i == 0 ? "input" : "target"));
  }
  const Value x = c[0];
  const Value target = reshape(c[1], x.shape());
  const Value losses =
      (target - 1) * at_least(log1p(-x), kLowestLog) - target * at_least(log(x), kLowestLog);
  return reduced(c, 3, weighted(c, 2, losses));
}

Value binary_cross_entropy_backward(Call& c) {
  const Value x = c[1];
  const Value slopes = (x - reshape(c[2], x.shape())) / at_least((1 - x) * x, 1e-12);
  return chained(c, 4, weighted(c, 3, slopes));
}

Value binary_cross_entropy_with_logits(Call& c) {
  Value log_likelihood = log_sigmoid(c[0]);
  if (c.has(3)) log_likelihood = log_likelihood * ((c[3] - 1) * c[1] + 1);
  return reduced(c, 4, weighted(c, 2, (1 - c[1]) * c[0] - log_likelihood));
}

}  // namespace

Lowerings loss_ops() {
  return {
      {"nll_loss_forward nll_loss2d_forward", nll_loss},
      {"nll_loss_backward nll_loss2d_backward", nll_loss_backward},
      {"mse_loss", [](Call& c) { return reduced(c, 2, square(c[0] - c[1])); }},
      {"mse_loss_backward", [](Call& c) { return chained(c, 3, 2 * (c[1] - c[2])); }},
      {"smooth_l1_loss", smooth_l1_loss},
      {"smooth_l1_loss_backward", smooth_l1_loss_backward},
      {"huber_loss", huber_loss},
      {"huber_loss_backward",
       [](Call& c) { return chained(c, 3, clamp(c[1] - c[2], -c.unrounded(4), c.unrounded(4))); }},
      {"binary_cross_entropy", binary_cross_entropy},
      {"binary_cross_entropy_backward", binary_cross_entropy_backward},
      {"binary_cross_entropy_with_logits", binary_cross_entropy_with_logits},
  };
}

}  // namespace braze::capture::aten
