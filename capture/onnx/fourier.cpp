#include "capture/onnx/formulas.h"

// Signals have a last axis of 1 if they are real, and else of 2.

namespace braze::capture::onnx {
namespace {

constexpr std::int64_t kLongestSignal = 1 << 20;

std::int64_t checked_length(Call& c, const Expr& given) {
  const std::int64_t length = c.sizes.fixed(given);
  demand(length > 0 && length <= kLongestSignal, "a signal has the length {}", length);
  return length;
}

/// In float32, the errors of a spectrum's large bins would drown its small ones, and their phases.
Value precise(Value x) { return cast(x, DType::F64); }

/// Cut or padded with zeros to this extent.
Value fitted(Value x, int axis, const Expr& extent) {
  const Shape none(x.rank());
  return padded(x, none, with_extent(none, axis, extent - x.size(axis)));
}

/// Along the last axis but one. `length` is that of the signal, not of its spectrum.
Value transform(Call& c, Value x, std::int64_t length, bool inverse, bool is_one_sided) {
  const int axis = x.rank() - 2;
  const std::int64_t parts = c.sizes.fixed(x.size(-1)), half = length / 2 + 1;
  demand(parts == 1 || parts == 2, "its last axis has {} parts", parts);
  refuse_if(is_one_sided && !inverse && parts == 2, "it is one-sided for complex signals");
  const Shape batch = part(x.shape(), 0, axis);
  const Expr rows = numel(batch);
  const Shape real{rows, length}, spectra{rows, is_one_sided ? half : length, 2};
  const bool takes_real = is_one_sided && !inverse, gives_real = is_one_sided && inverse;
  x = fitted(fitted(x, axis, gives_real ? half : length), axis + 1, takes_real ? 1 : 2);
  x = c.builder.add(node::Fft{inverse}, {c.reshaped(x, takes_real ? real : spectra)},
                    {x.dtype(), gives_real ? real : spectra});
  if (inverse) x = x * (1 / static_cast<double>(length));
  return c.reshaped(x, joined(batch, {x.size(1), gives_real ? 1 : 2}));
}

Value dft(Call& c) {
  const int rank = c[0].rank();
  const std::int64_t given =
      c.has(2) ? c.sizes.fixed(c.expr(2)) : c.integer("axis", c.node.opset < 20 ? 1 : -2);
  const int axis = checked_axis(given, rank);
  demand(axis < rank - 1, "its axis is that of the parts");
  const bool inverse = c.flag("inverse"), is_one_sided = c.flag("onesided");
  const Expr size = c[0].size(axis);
  const std::int64_t length =
      checked_length(c, c.has(1) ? c.expr(1) : (inverse && is_one_sided ? 2 * (size - 1) : size));
  const Value signals = moved(inverse ? c[0] : precise(c[0]), axis, rank - 2);
  return cast(moved(transform(c, signals, length, inverse, is_one_sided), rank - 2, axis),
              c[0].dtype());
}

Value stft(Call& c) {
  const Value signal = c[0].rank() == 2 ? unsqueeze(c[0], 2) : c.with_rank(0, 3);
  const std::int64_t step = checked_length(c, c.expr(1));
  const std::int64_t length = checked_length(c, c.has(3) ? c.expr(3) : c.with_rank(2, 1).size(0));
  demand(c.sizes.is_at_most(length, signal.size(1)), "its signal is shorter than a frame");
  const Shape shape{signal.size(0), floor_div(signal.size(1) - length, step) + 1, length,
                    signal.size(2)};
  const std::vector<Expr> at = axes_of(shape);
  Value frames = reindex(precise(signal), shape, {{at[0], at[1] * step + at[2], at[3]}});
  if (c.has(2)) frames = frames * c.reshaped(precise(c[2]), {length, 1});
  return cast(transform(c, frames, length, false, c.flag("onesided", true)), signal.dtype());
}

}  // namespace

Lowerings fourier_ops() { return {{"DFT", dft}, {"STFT", stft}}; }

}  // namespace braze::capture::onnx
