#include "capture/onnx/formulas.h"
#include "graph/ir/pattern.h"

namespace braze::capture::onnx {
namespace {

/// A smaller one may be there to keep the sums from overflowing.
constexpr double kLeastScale = 0.1;

/// Floats of 16 bits are rounded, as the fastest kernels need it.
Value factor(Call& c, int i) { return widen(c.item(i).exact()); }

/// A factor of attention's scores without the constant that it is scaled by, and that constant.
std::pair<Value, double> unscaled(Call& c, int i) {
  using namespace pattern;
  NodeId x = kUnbound, scale = kUnbound;
  const Value given = c[i];
  if (!Matcher(c.builder.graph())
           .match(given.id, commuted(Op::Mul, bind(x), bind(scale, kind<node::Literal>()))))
    return {given, 1};
  return {{&c.builder, x}, constant_of(c.builder.graph()[scale]).value()};
}

/// The softmax behind where(isnan(weights), 0, weights), if it is one along rows.
std::optional<Value> guarded_softmax(Value x) {
  using namespace pattern;
  NodeId weights = kUnbound, logits = kUnbound;
  const Pattern softmax =
      bind(weights, op(Op::Mul, {op(Op::ExpBelow, {op(Op::Sub, {bind(logits)})})}));
  const Pattern guarded =
      op(Op::Where, {op(Op::Ne, {softmax, bind(weights)}), literal(0), bind(weights)});
  if (!Matcher(x.builder->graph()).match(x.id, guarded)) return std::nullopt;
  const Value along_rows = aten::softmax({x.builder, logits}, x.rank() - 1);
  return along_rows.id == weights ? std::optional(along_rows) : std::nullopt;
}

/// PyTorch writes attention with half of the scale on the queries and half on the keys, and turns
/// weights that are NaN into 0. Both can wait until after a matmul, where they cost far less, and
/// attention then stays in one piece.
Value matmul_op(Call& c) {
  if (c[0].rank() < 3 || c[1].rank() < 3) return matmul(c, factor(c, 0), factor(c, 1));
  const auto [queries, first] = unscaled(c, 0);
  const auto [keys, second] = unscaled(c, 1);
  if (first == second && first > kLeastScale && first < 1 && c.dtype(0) == DType::F32)
    return matmul(c, queries, keys) * (first * second);
  const Value values = factor(c, 1);
  if (const auto weights = guarded_softmax(c[0])) {
    // A row of a softmax is NaN as a whole.
    const Value result = matmul(c, *weights, values);
    return where(is_nan(result), sum(values * 0, {values.rank() - 2}), result);
  }
  const bool is_softmax =
      is_op(c[0].node(), Op::Mul) && is_op(c.builder.graph()[c[0].node().inputs[0]], Op::ExpBelow);
  return matmul(c, is_softmax ? c[0] : factor(c, 0), values);
}

Value scaled(Value x, double by) {
  if (by == 1) return x;
  return is_float(x.dtype()) ? x * by : cast(cast(x, DType::F64) * by, x.dtype());
}

Value gemm(Call& c) {
  const Value a = factor(c, 0), b = c.with_rank(1, 2);
  const Value result =
      scaled(matmul(c, c.flag("transA") ? transposed(a) : a, c.flag("transB") ? transposed(b) : b),
             c.real("alpha", 1));
  const double beta = c.real("beta", 1);
  const std::optional<Value> bias = c.optional(2);
  return bias && beta != 0 ? result + c.expanded(scaled(*bias, beta), result.shape()) : result;
}

Value fused_gemm(Call& c) {
  return activate(c, c.text("activation"), gemm(c), [&](const char* name, double usual) {
    return c.real(std::string("activation_") + name, usual);
  });
}

Value fused_matmul(Call& c) {
  const auto operand = [&](Value x, const std::string& name) {
    if (c.flag("transBatch" + name)) x = moved(x, 0, checked_axis(-2, x.rank()));
    return c.flag("trans" + name) ? transposed(x) : x;
  };
  return scaled(matmul(c, operand(factor(c, 0), "A"), operand(factor(c, 1), "B")),
                c.real("alpha", 1));
}

Value grouped_matmul(Call& c) {
  const Value rows = c.with_rank(0, 2), weights = c.with_rank(1, 3);
  const Value groups = c.wrapped(c.with_rank(2, 2), weights.size(0));
  const bool flips = c.integer("transB", 0) != 0;  // Its schema allows any number.
  const Value matrices = index_select(flips ? transposed(weights) : weights, 0, groups);
  const Value result = select(matmul(c, unsqueeze(unsqueeze(rows, 1), 1), matrices), 2, 0);
  return c.has(3) ? result + c.expanded(look_up(c, c[3], groups), result.shape()) : result;
}

}  // namespace

Value matmul(Call& c, Value a, Value b) {
  demand(a.rank() > 0 && b.rank() > 0, "a factor has no axis");
  if (b.rank() == 1) {
    const Value column = matmul(c, a, unsqueeze(b, 1));
    return select(column, column.rank() - 1, 0);
  }
  if (a.rank() == 1) return select(matmul(c, unsqueeze(a, 0), b), b.rank() - 2, 0);
  c.sizes.require_equal(a.size(-1), b.size(-2));
  const auto batch_of = [](Value x) { return part(x.shape(), 0, x.rank() - 2); };
  const Shape batch = c.sizes.common(batch_of(a), batch_of(b));
  const Shape shape = joined(batch, {a.size(-2), b.size(-1)});
  const bool is_exact = is_byte(a.dtype()) && is_byte(b.dtype());
  if (is_empty(a.shape()) || is_empty(b.shape()))
    return c.builder.literal(0.0, is_exact ? DType::I32 : a.dtype(), shape);
  if (b.rank() == 2) {
    const Value rows = reshape(a, {numel(batch) * a.size(-2), b.size(0)});
    return reshape(c.builder.matmul(rows, b, is_exact), shape);
  }
  const auto batched = [&](Value x) {
    return c.expanded(x, joined(batch, {x.size(-2), x.size(-1)}));
  };
  return c.builder.matmul(batched(a), batched(b), is_exact);
}

Lowerings matmul_ops() {
  return {
      {"MatMul", matmul_op},
      {"Gemm", gemm},
      {".FusedGemm", fused_gemm},
      {".FusedMatMul", fused_matmul},
      {"GroupedMatMul", grouped_matmul},
  };
}

}  // namespace braze::capture::onnx
