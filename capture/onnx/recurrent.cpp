#include "capture/onnx/formulas.h"

namespace braze::capture::onnx {
namespace {

using Texts = std::vector<std::string>;

/// An RNN, a GRU or an LSTM. Each direction is one loop.
class Layer {
 public:
  Layer(Call& c, int gates, const Texts& usual_activations)
      : c_(c), gates_(gates), functions_(usual_activations.size()) {
    c.ignore({"hidden_size"});
    c.expect_off({"input_forget"});
    refuse_if(c.has("activation_alpha") || c.has("activation_beta"),
              "its activations have settings");
    refuse_if(c.has("clip"), "it clips its gates");
    for (int k = 0; k < directions_; ++k)
      activations_.insert(activations_.end(), usual_activations.begin(), usual_activations.end());
    const std::size_t needed = activations_.size();
    activations_ = c.attribute<Texts>("activations", activations_);
    demand(activations_.size() >= needed, "it needs {} activations", needed);
  }

  Values run() {
    std::vector<Values> parts(gates_ == 4 ? 3 : 2);
    for (int k = 0; k < directions_; ++k) {
      const Values results = run_direction(k);
      if (c_.wants(0)) parts[0].push_back(unsqueeze(results.back(), 1));
      for (std::size_t state = 1; state < parts.size(); ++state)
        parts[state].push_back(unsqueeze(results[state - 1], 0));
    }
    Values outputs;
    for (const Values& each : parts) {
      const int axis = outputs.empty() ? 1 : 0;
      const Value all = each.empty() ? Value{} : c_.builder.concat(each, axis);
      outputs.push_back(is_batch_first_ && !each.empty() ? moved(all, axis + 1, 0) : all);
    }
    return outputs;
  }

 private:
  /// This direction's part of input `i`, which has `shape` for each. An absent one is zeros.
  Value own(int i, int direction, const Shape& shape, bool has_batch = false) {
    if (!c_.has(i)) return constant(x_, 0.0, shape);
    const Value all = has_batch && is_batch_first_ ? transpose(c_.with_rank(i, 3), 0, 1) : c_[i];
    c_.sizes.require_equal(all.shape(), joined({directions_}, shape));
    return broadcast(select(all, 0, direction), shape);
  }

  [[nodiscard]] Value gate(Value all, int k) const {
    return slice(all, all.rank() - 1, width_ * k, width_);
  }

  [[nodiscard]] Value activated(int direction, int k, Value x) const {
    const std::string& name = activations_[direction * functions_ + k];
    refuse_if(name != "Sigmoid" && name != "Tanh" && name != "Relu",
              fmt::format("its activation is {:?}", name));
    return name == "Relu" ? at_least(x, 0) : (name == "Tanh" ? tanh(x) : sigmoid(x));
  }

  /// The last states, and then all hidden ones if they are wanted.
  Values run_direction(int k) {
    const Expr all_gates = width_ * gates_;
    const Shape state{x_.size(1), width_};
    const Value weight = transposed(own(2, k, {all_gates, width_})),
                biases = own(3, k, {2 * all_gates});
    const Value hidden_bias = slice(biases, 0, all_gates, all_gates);
    Value from_inputs = matmul(c_, x_, transposed(own(1, k, {all_gates, x_.size(2)})));
    from_inputs = from_inputs + (gates_ == 3 ? slice(biases, 0, 0, all_gates)
                                             : slice(biases, 0, 0, all_gates) + hidden_bias);
    Values states{own(5, k, state, true)};
    if (gates_ == 4) states.push_back(own(6, k, state, true));
    const auto peepholes =
        gates_ == 4 && c_.has(7) ? std::optional(own(7, k, {3 * width_})) : std::nullopt;
    const bool resets_last = c_.flag("linear_before_reset");
    Values scanned{from_inputs};
    if (c_.has(4)) {
      const Value lengths = cast(c_.reshaped(c_[4], {1, x_.size(1), 1}), DType::I64);
      scanned.push_back(placed_at(iota(c_.builder, x_.size(0)), 0, 3) < lengths);
    }
    return for_loop(
        states, scanned, direction_ == 1 || k == 1, [&](Nested& body, const Values& given) {
          const Value hidden = given[0], inputs = given[states.size()];
          const auto times = [&](Value left, int first, int count) {
            return body.builder().matmul(
                left, slice(body.capture(weight), 1, width_ * first, width_ * count));
          };
          Values next;
          if (gates_ == 1) {
            next = {activated(k, 0, inputs + times(hidden, 0, 1))};
          } else if (gates_ == 3) {
            const Value bias = body.capture(hidden_bias);
            const int first = resets_last ? 3 : 2;
            const Value linear = times(hidden, 0, first) + slice(bias, 0, 0, width_ * first);
            const Value update = activated(k, 0, gate(inputs, 0) + gate(linear, 0));
            const Value reset = activated(k, 0, gate(inputs, 1) + gate(linear, 1));
            const Value recalled =
                resets_last ? reset * gate(linear, 2) : times(reset * hidden, 2, 1) + gate(bias, 2);
            next = {(1 - update) * activated(k, 1, gate(inputs, 2) + recalled) + update * hidden};
          } else {
            const Value sums = inputs + times(hidden, 0, 4);
            const auto opened = [&](int which, Value cell) {
              const Value x = gate(sums, which);
              return activated(k, 0,
                               peepholes ? x + gate(body.capture(*peepholes), which) * cell : x);
            };
            const Value cell = opened(2, given[1]) * given[1] +
                               opened(0, given[1]) * activated(k, 1, gate(sums, 3));
            next = {opened(1, cell) * activated(k, 2, cell), cell};
          }
          if (c_.wants(0)) next.push_back(next[0]);
          for (std::size_t each = 0; each < next.size() && c_.has(4); ++each)
            next[each] =
                where(given.back(), next[each], each < states.size() ? Operand(given[each]) : 0);
          return next;
        });
  }

  Call& c_;
  int gates_;
  std::size_t functions_;
  int direction_ = c_.choice("direction", {"forward", "reverse", "bidirectional"});
  int directions_ = direction_ == 2 ? 2 : 1;
  bool is_batch_first_ = c_.flag("layout");
  Value x_ = is_batch_first_ ? transpose(c_.with_rank(0, 3), 0, 1) : c_.with_rank(0, 3);
  Expr width_ = c_.with_rank(2, 3).size(2);
  Texts activations_;
};

}  // namespace

Lowerings recurrent_ops() {
  return {
      {"RNN", +[](Call& c) { return Layer(c, 1, {"Tanh"}).run(); }},
      {"GRU", +[](Call& c) { return Layer(c, 3, {"Sigmoid", "Tanh"}).run(); }},
      {"LSTM", +[](Call& c) { return Layer(c, 4, {"Sigmoid", "Tanh", "Tanh"}).run(); }},
  };
}

}  // namespace braze::capture::onnx
