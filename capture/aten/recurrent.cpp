#include <array>

#include "capture/aten/layers.h"
#include "capture/aten/lowering.h"

namespace braze::capture::aten {
namespace {

constexpr std::int64_t kLstmMode = 2;
/// The layer is unrolled, so its graph grows with the sequence.
constexpr std::int64_t kMostTimeSteps = 1024;

/// The `n` blocks of columns that lie side by side in `gates`.
template <int n>
std::array<Value, n> split_gates(Value gates) {
  const Expr width = floor_div(gates.size(1), n);
  std::array<Value, n> parts;
  for (int k = 0; k < n; ++k) parts[k] = slice(gates, 1, width * k, width);
  return parts;
}

struct LstmStep {
  Value hidden, cell;
  Values gates;  ///< After their activations.
};

LstmStep lstm_step(Value gates, Value previous_cell) {
  const auto [input, forget, candidate, output] = split_gates<4>(gates);
  const Values active{sigmoid(input), sigmoid(forget), tanh(candidate), sigmoid(output)};
  const Value cell = active[1] * previous_cell + active[0] * active[2];
  return {active[3] * tanh(cell), cell, active};
}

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
    const LstmStep next = lstm_step(gates, cell);
    cell = next.cell;
    hidden = c.rounded(next.hidden);
    outputs[time] = unsqueeze(hidden, 0);
  }
  return {builder.concat(outputs, 0), hidden, cell};
}

// On a GPU, nn.LSTMCell and nn.GRUCell become two matmuls and one of the ops below. The last result
// is a workspace for the backward op, laid out as in eager.

/// The gates from the input (0) or from the hidden state (1), with their bias.
Value biased_gates(Call& c, int i) { return affine(c[i], std::nullopt, c.optional_wide(3 + i)); }

Value through_sigmoid(Value gradient, Value result) { return gradient * (1 - result) * result; }
Value through_tanh(Value gradient, Value result) { return gradient * (1 - square(result)); }

Values lstm_cell(Call& c) {
  const LstmStep next = lstm_step(biased_gates(c, 0) + biased_gates(c, 1), c[2]);
  return {next.hidden, next.cell, c.builder().concat(next.gates, 1)};
}

/// The gradients of the gates, the previous cell state and either bias.
Values lstm_cell_backward(Call& c) {
  const auto given = [&](int i) { return c.has(i) ? c[i] : constant(c[2], 0.0); };
  const auto [input, forget, candidate, output] = split_gates<4>(c[4]);
  const Value squashed = tanh(c[3]);
  const Value of_cell = through_tanh(given(0) * output, squashed) + given(1);
  const Value of_gates = c.builder().concat(
      {through_sigmoid(of_cell * candidate, input), through_sigmoid(of_cell * c[2], forget),
       through_tanh(of_cell * input, candidate), through_sigmoid(given(0) * squashed, output)},
      1);
  return {of_gates, of_cell * forget, sum(c.rounded(of_gates), {0})};
}

Values gru_cell(Call& c) {
  const auto from_input = split_gates<3>(biased_gates(c, 0));
  const auto from_hidden = split_gates<3>(biased_gates(c, 1));
  const Value reset = sigmoid(from_input[0] + from_hidden[0]);
  const Value update = sigmoid(from_input[1] + from_hidden[1]);
  const Value candidate = tanh(from_input[2] + reset * from_hidden[2]);
  return {candidate + update * (c[2] - candidate),
          c.builder().concat({reset, update, candidate, c[2], from_hidden[2]}, 1)};
}

/// The gradients of both sets of gates, the previous hidden state and both biases.
Values gru_cell_backward(Call& c) {
  const auto [reset, update, candidate, previous, from_hidden] = split_gates<5>(c[1]);
  const Value of_candidate = through_tanh(c[0] * (1 - update), candidate);
  const Value of_reset = through_sigmoid(of_candidate * from_hidden, reset);
  const Value of_update = through_sigmoid(c[0] * (previous - candidate), update);
  const Value of_input = c.builder().concat({of_reset, of_update, of_candidate}, 1);
  const Value of_hidden = c.builder().concat({of_reset, of_update, of_candidate * reset}, 1);
  return {of_input, of_hidden, c[0] * update, sum(c.rounded(of_input), {0}),
          sum(c.rounded(of_hidden), {0})};
}

}  // namespace

Lowerings recurrent_ops() {
  return {
      {"mkldnn_rnn_layer", lstm_layer},
      {"_thnn_fused_lstm_cell", lstm_cell},
      {"_thnn_fused_lstm_cell_backward_impl", lstm_cell_backward},
      {"_thnn_fused_gru_cell", gru_cell},
      {"_thnn_fused_gru_cell_backward", gru_cell_backward},
  };
}

}  // namespace braze::capture::aten
