#include <array>

#include "capture/aten/layers.h"
#include "capture/aten/lowering.h"
#include "capture/values/nested.h"

namespace braze::capture::aten {
namespace {

constexpr std::int64_t kLstmMode = 2;

/// The `n` blocks of columns that lie side by side in `gates`.
template <int n>
std::array<Value, n> split_gates(Value gates) {
  const Expr width = floor_div(gates.size(1), n);
  std::array<Value, n> parts;
  for (int k = 0; k < n; ++k) parts[k] = slice(gates, 1, width * k, width);
  return parts;
}

Value side_by_side(const Values& parts) { return parts[0].builder->concat(parts, 1); }
Value through_sigmoid(Value gradient, Value result) { return gradient * (1 - result) * result; }
Value through_tanh(Value gradient, Value result) { return gradient * (1 - square(result)); }

// A workspace is what the gradient of a step needs, laid out as in eager's cells for the GPU.

/// The hidden state, the cell state and the workspace.
Values lstm_step(Value gates, Value previous_cell) {
  const auto [input, forget, candidate, output] = split_gates<4>(gates);
  const Values active{sigmoid(input), sigmoid(forget), tanh(candidate), sigmoid(output)};
  const Value cell = active[1] * previous_cell + active[0] * active[2];
  return {active[3] * tanh(cell), cell, side_by_side(active)};
}

/// The gradients of the gates and of the previous cell state.
Values lstm_step_backward(Value of_hidden, Value of_cell, Value previous_cell, Value cell,
                          Value workspace) {
  const auto [input, forget, candidate, output] = split_gates<4>(workspace);
  const Value squashed = tanh(cell);
  of_cell = through_tanh(of_hidden * output, squashed) + of_cell;
  return {side_by_side({through_sigmoid(of_cell * candidate, input),
                        through_sigmoid(of_cell * previous_cell, forget),
                        through_tanh(of_cell * input, candidate),
                        through_sigmoid(of_hidden * squashed, output)}),
          of_cell * forget};
}

/// The hidden state and the workspace.
Values gru_step(Value input_gates, Value hidden_gates, Value previous) {
  const auto from_input = split_gates<3>(input_gates);
  const auto from_hidden = split_gates<3>(hidden_gates);
  const Value reset = sigmoid(from_input[0] + from_hidden[0]);
  const Value update = sigmoid(from_input[1] + from_hidden[1]);
  const Value candidate = tanh(from_input[2] + reset * from_hidden[2]);
  return {candidate + update * (previous - candidate),
          side_by_side({reset, update, candidate, previous, from_hidden[2]})};
}

/// The gradients of both sets of gates, and the direct one of the previous hidden state.
Values gru_step_backward(Value gradient, Value workspace) {
  const auto [reset, update, candidate, previous, from_hidden] = split_gates<5>(workspace);
  const Value of_candidate = through_tanh(gradient * (1 - update), candidate);
  const Value of_reset = through_sigmoid(of_candidate * from_hidden, reset);
  const Value of_update = through_sigmoid(gradient * (previous - candidate), update);
  return {side_by_side({of_reset, of_update, of_candidate}),
          side_by_side({of_reset, of_update, of_candidate * reset}), gradient * update};
}

/// One direction of one layer, as python/braze/_torch/recurrent_ops.py describes it.
struct Layer {
  std::string kind;
  Value weight;
  bool reverse = false;

  /// The last states, the hidden states and perhaps all that the gradient needs.
  [[nodiscard]] Values run(Value from_inputs, const Values& states, std::optional<Value> bias,
                           bool saves) const {
    return for_loop(states, {from_inputs}, reverse, [&](Nested& body, const Values& given) {
      Value gates = body.builder().matmul(given[0], transposed(body.capture(weight)));
      if (bias) gates = gates + body.capture(*bias);
      const Value sum = gates + given.back();
      const Value plain = kind == "rnn_tanh" ? tanh(sum) : at_least(sum, 0);
      Values results = kind == "lstm"  ? lstm_step(sum, given[1])
                       : kind == "gru" ? gru_step(given[1], gates, given[0])
                                       : Values{plain, plain};
      Value saved = results.back();
      if (kind == "lstm") saved = side_by_side({given[1], results[1], saved});
      results.back() = results[0];
      if (saves) results.push_back(saved);
      return results;
    });
  }

  /// The gradients of the first states and of the gates from the inputs.
  [[nodiscard]] Values gradients(Value of_outputs, const Values& of_states, Value saved) const {
    return for_loop(
        of_states, {of_outputs, saved}, !reverse, [&](Nested& body, const Values& given) -> Values {
          const Value of_hidden = given[0] + given[given.size() - 2], kept = given.back();
          const auto back = [&](Value of_gates) {
            return body.builder().matmul(of_gates, body.capture(weight));
          };
          if (kind == "gru") {
            const Values of = gru_step_backward(of_hidden, kept);
            return {back(of[1]) + of[2], of[0]};
          }
          if (kind == "lstm") {
            const auto parts = split_gates<6>(kept);
            const Expr width = of_hidden.size(1);
            const Values of = lstm_step_backward(of_hidden, given[1], parts[0], parts[1],
                                                 slice(kept, 1, 2 * width, 4 * width));
            return {back(of[0]), of[1], of[0]};
          }
          const Value of_gates =
              kind == "rnn_tanh" ? through_tanh(of_hidden, kept) : where(kept <= 0, 0, of_hidden);
          return {back(of_gates), of_gates};
        });
  }
};

/// In the ops below, the hidden state and an LSTM's cell state are stacked.
Values unstacked(Value states) {
  Values each;
  for (int k = 0; k < states.size(0).constant_term(); ++k) each.push_back(select(states, 0, k));
  return each;
}

Values with_stacked_states(Values results, const Expr& count) {
  Values states(results.begin(), results.begin() + count.constant_term());
  for (Value& state : states) state = unsqueeze(state, 0);
  results.erase(results.begin() + 1, results.begin() + count.constant_term());
  results[0] = states[0].builder->concat(states, 0);
  return results;
}

Values recur(Call& c) {
  const Layer layer{c.text(0), c[3], c.flag(5)};
  return with_stacked_states(layer.run(c[1], unstacked(c[2]), c.optional_wide(4), c.flag(6)),
                             c[2].size(0));
}

Values recur_backward(Call& c) {
  const Layer layer{c.text(0), c[4], c.flag(5)};
  return with_stacked_states(layer.gradients(c[2], unstacked(c[1]), c[3]), c[1].size(0));
}

/// What nn.LSTM becomes under autocast.
Values onednn_lstm_layer(Call& c) {
  refuse_if(c.integer(9) != kLstmMode || c.flag(14) || c.flag(15), "it is no plain LSTM layer");
  const Shape state{c.tensor(0).size(1), c.expr(10)};
  Value from_inputs = c.builder().matmul(c[0], transposed(c[1]));
  if (c.flag(12)) from_inputs = from_inputs + (c[3] + c[4]);
  const Values results = Layer{"lstm", c[2], c.flag(7)}.run(
      from_inputs, {reshape(c[5], state), reshape(c[6], state)}, std::nullopt, false);
  return {results[2], results[0], results[1]};
}

// On a GPU, nn.LSTMCell and nn.GRUCell become two matmuls and one of the ops below.

/// The gates from the input (0) or from the hidden state (1), with their bias.
Value biased_gates(Call& c, int i) { return affine(c[i], std::nullopt, c.optional_wide(3 + i)); }

Values lstm_cell(Call& c) { return lstm_step(biased_gates(c, 0) + biased_gates(c, 1), c[2]); }
Values gru_cell(Call& c) { return gru_step(biased_gates(c, 0), biased_gates(c, 1), c[2]); }

/// The gradients of the gates, the previous cell state and either bias.
Values lstm_cell_backward(Call& c) {
  const auto given = [&](int i) { return c.has(i) ? c[i] : constant(c[2], 0.0); };
  const Values of = lstm_step_backward(given(0), given(1), c[2], c[3], c[4]);
  return {of[0], of[1], sum(c.rounded(of[0]), {0})};
}

/// The gradients of both sets of gates, the previous hidden state and both biases.
Values gru_cell_backward(Call& c) {
  const Values of = gru_step_backward(c[0], c[1]);
  return {of[0], of[1], of[2], sum(c.rounded(of[0]), {0}), sum(c.rounded(of[1]), {0})};
}

}  // namespace

Lowerings recurrent_ops() {
  return {
      {"braze.recur", recur},
      {"braze.recur_backward", recur_backward},
      {"mkldnn_rnn_layer", onednn_lstm_layer},
      {"_thnn_fused_lstm_cell", lstm_cell},
      {"_thnn_fused_lstm_cell_backward_impl", lstm_cell_backward},
      {"_thnn_fused_gru_cell", gru_cell},
      {"_thnn_fused_gru_cell_backward", gru_cell_backward},
  };
}

}  // namespace braze::capture::aten
