#include "capture/aten/lowering.h"

namespace braze::aten {
namespace {

constexpr std::int64_t kLstmMode = 2;
/// The layer is unrolled, so its graph grows with the sequence.
constexpr std::int64_t kMostTimeSteps = 1024;

/// One direction of one layer, which is what nn.LSTM becomes when no gradient is needed.
Values lstm_layer(Call& c) {
  refuse_if(c.integer(9) != kLstmMode || c.flag(14) || c.flag(15), "it is no plain LSTM layer");
  const std::int64_t steps = c.tensor(0).size(0).as_constant().value_or(0);
  refuse_if(steps < 1 || steps > kMostTimeSteps, "its length is dynamic, or above 1024");
  Builder& builder = c.builder();
  const Shape state_shape{c.tensor(0).size(1), c.expr(10)};
  Value hidden = reshape(c[5], state_shape);
  Value cell = reshape(c[6], state_shape);
  Value from_inputs = builder.matmul(c[0], transposed(c[1]));
  if (c.flag(12)) from_inputs = from_inputs + (c[3] + c[4]);

  Values outputs(steps);
  for (std::int64_t k = 0; k < steps; ++k) {
    const std::int64_t time = c.flag(7) ? steps - 1 - k : k;
    const Value gates = select(from_inputs, 0, time) + builder.matmul(hidden, transposed(c[2]));
    const auto gate = [&](int n) { return slice(gates, 1, state_shape[1] * n, state_shape[1]); };
    cell = sigmoid(gate(1)) * cell + sigmoid(gate(0)) * tanh(gate(2));
    hidden = c.rounded(sigmoid(gate(3)) * tanh(cell));
    outputs[time] = unsqueeze(hidden, 0);
  }
  return {builder.concat(outputs, 0), hidden, cell};
}

}  // namespace

Lowerings recurrent_ops() { return {{"mkldnn_rnn_layer", lstm_layer}}; }

}  // namespace braze::aten
