#include "capture/aten/layers.h"
#include "capture/aten/lowering.h"

namespace braze::capture::aten {
namespace {

bool approximates(Call& c, int i) {
  refuse_if(c.text(i) != "tanh" && c.text(i) != "none", "the approximation is unknown");
  return c.text(i) == "tanh";
}

Value gelu_backward(Call& c) {
  const Value x = c[1];
  if (approximates(c, 2)) {
    const Value t = gelu_tanh(x);
    const Value inner = kGeluScale * (1 + 3 * kGeluCubic * (x * x));
    return c[0] * (0.5 * (1 + t) + 0.5 * x * (1 - t * t) * inner);
  }
  const Value cdf = apply(Op::NormalCdf, {x});
  return c[0] * (cdf + x * (kGeluScale / 2 * exp(x * x * -0.5)));
}

Value elu(Value x, Value alpha, Value scale, Value input_scale) {
  return where(x < 0, apply(Op::Expm1, {x * input_scale}) * (alpha * scale), x * scale);
}

Value celu(Call& c) {
  refuse_if(c.real(1) == 0, "alpha is 0");
  return elu(c[0], c.unrounded(1), constant(c[0], 1.0), constant(c[0], 1 / c.real(1)));
}

Value elu_backward(Call& c) {
  refuse_if(c.flag(4) && c.real(1) < 0, "the result does not determine the slope");
  const Value x = c[5];
  const Value scale = c.unrounded(2);
  const Value input_scale = c.unrounded(3);
  const Value height = c.unrounded(1) * scale;
  const Value slope = c.flag(4) ? x + height : height * exp(x * input_scale);
  return where(x <= 0, c[0] * input_scale * slope, c[0] * scale);
}

Value leaky_relu_backward(Call& c) {
  refuse_if(c.flag(3) && c.real(2) < 0, "the result does not determine the slope");
  return where(c[1] > 0, c[0], c[0] * c.unrounded(2));
}

Value softplus(Call& c) {
  const Value beta = c.unrounded(1);
  const Value z = c[0] * beta;
  return where(z > c.unrounded(2), c[0], log1p(exp(z)) / beta);
}

Value softplus_backward(Call& c) {
  const Value z = c[1] * c.unrounded(2);
  return where(z > c.unrounded(3), c[0], c[0] * sigmoid(z));
}

Value mish_backward(Call& c) {
  const Value t = tanh(log1p(exp(c[1])));
  return c[0] * (t + c[1] * sigmoid(c[1]) * (1 - t * t));
}

Value log_sigmoid_backward(Call& c) { return c[0] * sigmoid(-c[1]); }

Values halves(Value x, int axis) {
  const Expr half = floor_div(x.size(axis), 2);
  return {slice(x, axis, 0, half), slice(x, axis, half, half)};
}

Value glu(Call& c) {
  const Values parts = halves(c[0], c.axis(1));
  return parts[0] * sigmoid(parts[1]);
}

Value glu_backward(Call& c) {
  const Values parts = halves(c[1], c.axis(2));
  const Value gate = sigmoid(parts[1]);
  return c.builder().concat({c[0] * gate, (1 - gate) * gate * parts[0] * c[0]}, c.axis(2));
}

Value log_softmax(Call& c) {
  const Value x = at_least_1d(c[0]);
  const Value shifted = x - reduce(Op::Maximum, x, {c.axis(1)});
  return shifted - log(sum(apply(Op::ExpBelow, {shifted}), {c.axis(1)}));
}

Value softmax_backward(Call& c) {
  return c.wide(1) * (c.wide(0) - sum(at_least_1d(c.wide(0) * c.wide(1)), {c.axis(2)}));
}

Value log_softmax_backward(Call& c) {
  return c.wide(0) - exp(c.wide(1)) * sum(at_least_1d(c.wide(0)), {c.axis(2)});
}

Value hardtanh(Call& c) {
  refuse_if(c.dtype() == DType::Bool || (is_unsigned(c.dtype()) && c.real(1) < 0),
            "the dtype cannot hold the bounds");
  return clamp(c[0], widen(c.fitting(1)), widen(c.fitting(2)));
}

Value relu(Call& c) {
  refuse_if(c.dtype() == DType::Bool, "it does not take bool");
  return at_least(c[0], 0);
}

}  // namespace

Lowerings activation_ops() {
  return {
      {"relu", relu},
      {"threshold", [](Call& c) { return where(c[0] <= c.unrounded(1), c[2], c[0]); }},
      {"threshold_backward", [](Call& c) { return where(c[1] <= c.unrounded(2), 0, c[0]); }},
      {"leaky_relu", [](Call& c) { return where(c[0] > 0, c[0], c[0] * c.unrounded(1)); }},
      {"leaky_relu_backward", leaky_relu_backward},
      {"_prelu_kernel", [](Call& c) { return where(c[0] > 0, c[0], c[0] * c[1]); }},
      {"_prelu_kernel_backward",
       [](Call& c) {
         return Values{where(c[1] > 0, c[0], c[0] * c[2]), where(c[1] > 0, 0, c[0] * c[1])};
       }},
      {"gelu", [](Call& c) { return gelu(c[0], approximates(c, 1)); }},
      {"gelu_backward", gelu_backward},
      {"silu", [](Call& c) { return c[0] / (1 + exp(-c[0])); }},
      {"silu_backward",
       [](Call& c) { return c[0] * sigmoid(c[1]) * (1 + c[1] * (1 - sigmoid(c[1]))); }},
      {"mish", [](Call& c) { return c[0] * tanh(log1p(exp(c[0]))); }},
      {"mish_backward", mish_backward},
      {"elu", [](Call& c) { return elu(c[0], c.unrounded(1), c.unrounded(2), c.unrounded(3)); }},
      {"celu", celu},
      {"elu_backward", elu_backward},
      {"softplus", softplus},
      {"softplus_backward", softplus_backward},
      {"hardtanh", hardtanh},
      {"hardtanh_backward",
       [](Call& c) { return where((c[1] <= c.unrounded(2)) | (c[1] >= c.unrounded(3)), 0, c[0]); }},
      {"hardsigmoid", [](Call& c) { return clamp(c[0] + 3, 0, 6) / 6; }},
      {"hardsigmoid_backward", [](Call& c) { return where(abs(c[1]) < 3, c[0] * (1.0 / 6), 0); }},
      {"hardswish", [](Call& c) { return c[0] * clamp(c[0] + 3, 0, 6) / 6; }},
      {"hardswish_backward",
       [](Call& c) {
         return where(c[1] <= -3, 0, where(c[1] < 3, c[0] * (c[1] / 3 + 0.5), c[0]));
       }},
      {"hardshrink", [](Call& c) { return where(abs(c[0]) <= c[1], 0, c[0]); }},
      {"softshrink",
       [](Call& c) { return where(abs(c[0]) <= c[1], c[0] * 0, c[0] - sign(c[0]) * c[1]); }},
      {"hardshrink_backward softshrink_backward",
       [](Call& c) { return where(abs(c[1]) <= c[2], 0, c[0]); }},
      {"log_sigmoid_forward", [](Call& c) { return Values{log_sigmoid(c[0]), exp(-abs(c[0]))}; }},
      {"log_sigmoid_backward", log_sigmoid_backward},
      {"sigmoid_backward", [](Call& c) { return c[0] * (1 - c[1]) * c[1]; }},
      {"tanh_backward", [](Call& c) { return c[0] * (1 - c[1] * c[1]); }},
      {"glu", glu},
      {"glu_backward", glu_backward},

      {"_softmax", [](Call& c) { return softmax(at_least_1d(c[0]), c.axis(1)); }},
      {"_safe_softmax", [](Call& c) { return safe_softmax(at_least_1d(c[0]), c.axis(1)); }},
      {"_log_softmax", log_softmax},
      {"_softmax_backward_data", softmax_backward},
      {"_log_softmax_backward_data", log_softmax_backward},
  };
}

}  // namespace braze::capture::aten
