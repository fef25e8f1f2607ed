#include "capture/onnx/formulas.h"

namespace braze::capture::onnx {
namespace {

constexpr double kSeluAlpha = 1.67326319217681884765625;
constexpr double kSeluGamma = 1.05070102214813232421875;

Value activation(Call& c) {
  return activate(c, c.node.op, c[0],
                  [&](const char* name, double usual) { return c.real(name, usual); });
}

Value with_bias(Call& c) { return c.has(1) ? c[0] + c.expanded(c[1], c[0].shape()) : c[0]; }
Value chosen_gelu(Call& c) { return gelu(c[0], c.choice("approximate", {"none", "tanh"}) == 1); }
Value swish(Value x, double alpha) { return x * sigmoid(x * alpha); }

Value gated(Call& c, Value gate) {
  c.sizes.require_equal(c[1].shape(), gate.shape());
  return gate * c[1];
}

Value bias_split_gelu(Call& c) {
  const Value x = with_bias(c);
  const int axis = checked_axis(-1, x.rank());
  const Expr half = floor_div(x.size(axis), 2);
  c.sizes.require_equal(2 * half, x.size(axis));
  return slice(x, axis, 0, half) * gelu(slice(x, axis, half, half), false);
}

Value shrink(Call& c) {
  const Value x = is_float(c.dtype(0)) ? c[0] : cast(c[0], DType::F64);
  const double bias = c.real("bias", 0), limit = c.real("lambd", 0.5);
  return cast(where(x < -limit, x + bias, where(x > limit, x - bias, 0)), c[0].dtype());
}

/// Before opset 13, all axes from the given one on count as one.
template <Value (*along)(Call&, Value, int)>
Value over_classes(Call& c) {
  const Value x = c[0];
  const bool flattens = c.node.opset < 13;
  const int axis = checked_axis(c.integer("axis", flattens ? 1 : -1), x.rank());
  if (is_empty(x.shape())) return x;
  if (!flattens) return along(c, x, axis);
  const Shape rows = joined(part(x.shape(), 0, axis), {count(x, axis_range(axis, x.rank()))});
  return reshape(along(c, reshape(x, rows), axis), x.shape());
}

Value plain_softmax(Call& /*c*/, Value x, int axis) { return softmax(x, axis); }

Value log_softmax(Call& /*c*/, Value x, int axis) {
  const Value shifted = x - reduce(Op::Maximum, x, {axis});
  return shifted - log_of_sum(apply(Op::ExpBelow, {shifted}), {axis});
}

Value hardmax(Call& /*c*/, Value x, int axis) {
  const Value best = position_of(x, reduce(Op::Maximum, x, {axis}), {axis});
  return cast(eq(positions(x, axis), best), x.dtype());
}

Values dropout(Call& c) {
  c.ignore({"seed", "ratio"});
  const bool trains = c.has(2) && c.sizes.fixed(c.expr(2)) != 0;
  const Value ratio = c.has(1) ? c.scalar(1) : constant(c[0], 0.5);
  refuse_if(trains && (!c.has(1) || c.reals(1)[0] != 0), "it is in training mode");
  const DType mask = c.node.opset < 10 ? c[0].dtype() : DType::Bool;
  return {c.tensor(0), ratio.builder->literal(1.0, mask, c[0].shape())};
}

}  // namespace

Value activate(Call& c, std::string_view op, Value x, const ActivationSettings& setting) {
  const auto in_aten = [&](const std::string& name, const std::vector<double>& settings) {
    std::vector<Argument> arguments{as_argument(x)};
    for (const double each : settings) arguments.push_back({each});
    return c.aten(name + ".default", std::move(arguments), TensorType(x.node().type));
  };
  if (op == "Relu") return at_least(x, 0);
  if (op == "Sigmoid") return sigmoid(x);
  if (op == "Tanh") return tanh(x);
  if (op == "Softsign") return x / (1 + abs(x));
  if (op == "Softplus") return apply(Op::LogAddExp, {x, 0});
  if (op == "Mish") return in_aten("mish", {});
  if (op == "HardSwish") return x * clamp(x * (1.0 / 6) + 0.5, 0, 1);
  if (op == "LeakyRelu") return in_aten("leaky_relu", {setting("alpha", 0.01F)});
  if (op == "Elu") return in_aten("elu", {setting("alpha", 1), 1, 1});
  if (op == "Celu") return in_aten("celu", {setting("alpha", 1)});
  if (op == "Selu")
    return in_aten("elu", {setting("alpha", kSeluAlpha), setting("gamma", kSeluGamma), 1});
  if (op == "ThresholdedRelu") return where(x > setting("alpha", 1), x, 0);
  if (op == "Swish") return swish(x, setting("alpha", 1));
  refuse_if(op != "HardSigmoid" && op != "Clip", fmt::format("its activation is {:?}", op));
  const double alpha = setting("alpha", 0.2F), beta = setting("beta", 0.5);
  return op == "Clip" ? clamp(x, alpha, beta) : clamp(x * alpha + beta, 0, 1);
}

Lowerings activation_ops() {
  return {
      {"Relu Sigmoid Tanh Softsign Softplus Mish HardSwish LeakyRelu Elu Celu Selu ThresholdedRelu "
       "Swish HardSigmoid",
       activation},
      {"PRelu",
       +[](Call& c) { return where(c[0] < 0, c[0] * c.expanded(c[1], c[0].shape()), c[0]); }},
      {"Shrink", shrink},
      {"Gelu", chosen_gelu},
      {".Gelu .BiasGelu", +[](Call& c) { return gelu(with_bias(c), false); }},
      {".FastGelu", +[](Call& c) { return gelu(with_bias(c), true); }},
      {".QuickGelu", +[](Call& c) { return swish(c[0], c.real("alpha", 1.702F)); }},
      {".BiasSplitGelu", bias_split_gelu},
      {"GeGLU", +[](Call& c) { return gated(c, chosen_gelu(c)); }},
      {"SwiGLU", +[](Call& c) { return gated(c, swish(c[0], c.real("alpha", 1))); }},
      {"Softmax", over_classes<plain_softmax>},
      {"LogSoftmax", over_classes<log_softmax>},
      {"Hardmax", over_classes<hardmax>},
      {"Dropout", dropout},
  };
}

}  // namespace braze::capture::onnx
