#include "graph/ir/op.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace braze::graph {
namespace {

constexpr std::array kOps = {
#define BRAZE_OP(enumerator, name, operands, accepts, result, cost) \
  OpInfo{#name, operands, OpInfo::Accepts::accepts, OpInfo::Result::result, cost},
#include "braze/ops.def"
#undef BRAZE_OP
};

template <class T>
std::optional<Scalar> fold_comparison(Op op, T a, T b) {
  if (op == Op::Eq || op == Op::Ne) return std::int64_t{(a == b) == (op == Op::Eq)};
  return std::int64_t{op == Op::Lt ? a < b : a <= b};
}

/// For the bits of any integer, or for a double. That has enough precision that rounding these
/// once more, to float32, gives float32's result.
template <class T>
std::optional<T> fold_arithmetic(Op op, T a, T b) {
  if (op == Op::Add) return a + b;
  if (op == Op::Sub) return a - b;
  if (op == Op::Mul) return a * b;
  if (op == Op::Neg) return -a;
  if constexpr (std::floating_point<T>) {
    if (op == Op::Div) return a / b;
    if (op == Op::Abs) return std::abs(a);
    if (op == Op::Sqrt) return std::sqrt(a);
  } else {
    if (op == Op::And) return a & b;
    if (op == Op::Or) return a | b;
    if (op == Op::Xor) return a ^ b;
  }
  return std::nullopt;
}

}  // namespace

const OpInfo& op_info(Op op) { return kOps.at(static_cast<int>(op)); }

std::optional<Op> parse_op(std::string_view name) {
  const auto* found = std::ranges::find(kOps, name, &OpInfo::name);
  if (found == kOps.end()) return std::nullopt;
  return static_cast<Op>(found - kOps.begin());
}

bool accepts(Op op, DType dtype) {
  const bool computable_float = is_float(dtype) && !is_half(dtype);
  switch (op_info(op).accepts) {
    case OpInfo::Accepts::Numbers:
      return computable_float || is_integer(dtype);
    case OpInfo::Accepts::Floats:
      return computable_float;
    case OpInfo::Accepts::Integers:
      return is_integer(dtype);
    case OpInfo::Accepts::Bits:
      return !is_float(dtype);
    default:
      return true;
  }
}

std::optional<Scalar> identity(Op op, DType dtype) {
  switch (op) {
    case Op::Add:
    case Op::Or:
    case Op::Xor:
      return convert(std::int64_t{0}, dtype);
    case Op::Mul:
      return convert(std::int64_t{1}, dtype);
    case Op::And:
      return convert(std::int64_t{-1}, dtype);
    case Op::Maximum:
    case Op::LogAddExp:
      return lowest(dtype);
    case Op::Minimum:
      return highest(dtype);
    default:
      return std::nullopt;
  }
}

std::optional<Scalar> fold(Op op, DType dtype, std::span<const Scalar> operands) {
  const bool compares = op_info(op).result == OpInfo::Result::Bool;
  if (op == Op::Where) return operands[to_double(operands[0]) != 0 ? 1 : 2];
  if (is_float(dtype)) {
    const double a = to_double(operands.front());
    const double b = to_double(operands.back());
    if (compares) return fold_comparison(op, a, b);
    const auto result = fold_arithmetic(op, a, b);
    return result ? std::optional(convert(*result, dtype)) : std::nullopt;
  }
  const auto a = std::get<std::int64_t>(operands.front());
  const auto b = std::get<std::int64_t>(operands.back());
  if (compares) {
    return is_unsigned(dtype) ? fold_comparison<std::uint64_t>(op, a, b)
                              : fold_comparison(op, a, b);
  }
  const auto bits = fold_arithmetic<std::uint64_t>(op, a, b);
  return bits ? std::optional(convert(static_cast<std::int64_t>(*bits), dtype)) : std::nullopt;
}

}  // namespace braze::graph
