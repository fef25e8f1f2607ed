// A complex tensor is two real ones, so its ops fuse like any others. As in eager, a real operand
// first becomes a complex one, and its imaginary 0 takes part in products.

#include <algorithm>
#include <array>
#include <tuple>

#include "capture/aten/lowering.h"

namespace braze::capture::aten {
namespace {

Complex product(Complex a, Complex b) {
  return {a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real};
}

/// Smith's method, whose steps overflow only where the quotient does.
Complex quotient(Complex a, Complex b) {
  const Value is_wide = abs(b.real) >= abs(b.imag);
  const Value large = where(is_wide, b.real, b.imag);
  const Value small = where(is_wide, b.imag, b.real);
  const Value ratio = small / large;
  const Value scale = 1 / (large + small * ratio);
  const Value real = where(is_wide, a.real + a.imag * ratio, a.real * ratio + a.imag) * scale;
  const Value imag = where(is_wide, a.imag - a.real * ratio, a.imag * ratio - a.real) * scale;
  const Value by_zero = eq(b.real, 0) & eq(b.imag, 0);
  return {where(by_zero, a.real * kInfinity, real), where(by_zero, a.imag * kInfinity, imag)};
}

Complex operand(Call& c, int i) { return c.as_complex(i, c.dtype()); }
bool is_bool(Call& c, int i) { return c.is_tensor(i) && c.tensor(i).dtype() == DType::Bool; }
Value magnitude(Complex z) { return apply(Op::Hypot, {z.real, z.imag}); }

template <Complex (*lower)(Call&)>
Values parts(Call& c) {
  refuse_if(!c.result().is_complex, "it drops the imaginary part");
  const auto [real, imag] = lower(c);
  return {real, imag};
}

template <bool subtracts>
Complex add(Call& c) {
  const Complex a = operand(c, 0);
  refuse_if(subtracts && (is_bool(c, 0) || is_bool(c, 1)), "eager does not subtract bools");
  const Complex alpha = operand(c, 2);
  const Complex b = product(subtracts ? Complex{-alpha.real, -alpha.imag} : alpha, operand(c, 1));
  return {a.real + b.real, a.imag + b.imag};
}

Complex multiply(Call& c) { return product(operand(c, 0), operand(c, 1)); }
Complex divide(Call& c) { return quotient(operand(c, 0), operand(c, 1)); }
Complex conjugate(Call& c) { return {operand(c, 0).real, -operand(c, 0).imag}; }

template <int source>
Complex copy(Call& c) {
  const auto [real, imag] = operand(c, source);
  return {broadcast(real, c.shape()), broadcast(imag, c.shape())};
}

/// The two real operands of `complex` or `polar`.
std::pair<Value, Value> coordinates(Call& c) {
  refuse_if(c.tensor(0).dtype() != c.dtype() || c.tensor(1).dtype() != c.dtype(),
            "the dtypes differ");
  return {broadcast(c[0], c.shape()), broadcast(c[1], c.shape())};
}

Complex from_parts(Call& c) { return std::make_from_tuple<Complex>(coordinates(c)); }

Complex polar(Call& c) {
  const auto [length, angle] = coordinates(c);
  return {length * apply(Op::Cos, {angle}), length * apply(Op::Sin, {angle})};
}

Complex view_as_complex(Call& c) { return from_pairs(c[0]); }

Complex direction(Call& c) {
  const Complex z = operand(c, 0);
  const Value length = magnitude(z);
  return {where(eq(length, 0), 0, z.real / length), where(eq(length, 0), 0, z.imag / length)};
}

Complex choose(Call& c) {
  refuse_if(!is_bool(c, 0), "the condition is not bool");
  const Value condition = c.tensor(0);
  const Complex a = operand(c, 1);
  const Complex b = operand(c, 2);
  return {where(condition, a.real, b.real), where(condition, a.imag, b.imag)};
}

Complex matmul(Call& c) {
  refuse_if(c.on_gpu(), "the vendor's library has complex matmuls");
  refuse_if(!c.placed(0).imag || !c.placed(1).imag || c.tensor(0).dtype() != c.tensor(1).dtype(),
            "the dtypes differ");
  const Complex a = operand(c, 0);
  const Complex b = operand(c, 1);
  Builder& builder = c.builder();
  return {builder.matmul(a.real, b.real) - builder.matmul(a.imag, b.imag),
          builder.matmul(a.real, b.imag) + builder.matmul(a.imag, b.real)};
}

bool is_complex_data(const Argument& argument) {
  if (const auto* list = std::get_if<Argument::List>(&argument.value))
    return std::ranges::all_of(*list, is_complex_data);
  const auto* tensor = std::get_if<AtenTensor>(&argument.value);
  return tensor != nullptr && tensor->imag;
}

bool is_zero(const Argument& argument) {
  const auto* whole = std::get_if<Expr>(&argument.value);
  const auto* real = std::get_if<double>(&argument.value);
  return (whole != nullptr && *whole == 0) || (real != nullptr && *real == 0);
}

}  // namespace

bool treats_parts_alike(const AtenCall& call) {
  // clang-format off
  constexpr std::array kLinear = {
      "alias", "detach", "lift_fresh_copy", "clone", "squeeze", "unsqueeze", "_unsafe_view",
      "expand", "permute", "transpose", "t", "slice", "select", "diagonal", "unfold", "split",
      "split_with_sizes", "unbind", "flip", "roll", "repeat", "cat", "stack", "tril", "triu",
      "index", "index_select", "gather", "slice_backward", "select_backward", "unfold_backward",
      "neg", "sum", "mean", "cumsum"};
  // clang-format on
  constexpr std::array kZeros = {"zeros", "zeros_like", "new_zeros", "empty", "empty_like"};
  constexpr std::string_view kPrefix = "aten.";
  const auto is_complex = [](const auto& result) { return result && result->is_complex; };
  if (!call.op.starts_with(kPrefix) || !std::ranges::all_of(call.results, is_complex)) return false;
  const std::string name = call.op.substr(kPrefix.size(), call.op.rfind('.') - kPrefix.size());
  if (std::ranges::count(kZeros, name) > 0) return true;
  if (call.arguments.empty() || !is_complex_data(call.arguments[0])) return false;
  if (name == "slice_scatter" || name == "select_scatter")
    return is_complex_data(call.arguments[1]);
  if (name == "constant_pad_nd") return is_zero(call.arguments[2]);
  return call.op == "aten.view.default" || std::ranges::count(kLinear, name) > 0;
}

Lowerings complex_ops() {
  return {
      {"complex", parts<from_parts>},
      {"polar", parts<polar>},
      {"view_as_complex", parts<view_as_complex>},
      {"view_as_real", [](Call& c) { return to_pairs(operand(c, 0)); }},
      {"_to_copy", parts<copy<0>>},
      {"copy", parts<copy<1>>},
      {"_conj _conj_physical", parts<conjugate>},
      {"add.Tensor add.Scalar", parts<add<false>>},
      {"sub.Tensor sub.Scalar", parts<add<true>>},
      {"mul.Tensor mul.Scalar", parts<multiply>},
      {"div.Tensor div.Scalar", parts<divide>},
      {"sgn", parts<direction>},
      {"where.self", parts<choose>},
      {"mm bmm", parts<matmul>},
      {"abs", [](Call& c) { return magnitude(operand(c, 0)); }},
      {"angle", [](Call& c) { return apply(Op::Atan2, {operand(c, 0).imag, operand(c, 0).real}); }},
  };
}

}  // namespace braze::capture::aten
