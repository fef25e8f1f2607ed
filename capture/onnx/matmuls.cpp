#include "capture/onnx/formulas.h"
#include "graph/ir/pattern.h"

namespace braze::capture::onnx {
namespace {

/// Floats of 16 bits are rounded, as the fastest kernels need it.
Value factor(Call& c, int i) { return widen(c.item(i).exact()); }

/// PyTorch writes attention with where(isnan(weights), 0, weights). A row of a softmax is NaN as a
/// whole, so that can wait until after the matmul, and attention stays in one piece.
Value matmul_op(Call& c) {
  using namespace pattern;
  const Value a = c[0], b = factor(c, 1);
  NodeId weights = kUnbound;
  const Pattern softmax = bind(weights, op(Op::Mul, {op(Op::ExpBelow, {})}));
  const Pattern guarded =
      op(Op::Where, {op(Op::Ne, {softmax, bind(weights)}), literal(0), bind(weights)});
  if (a.rank() > 2 && b.rank() > 2 && Matcher(c.builder.graph()).match(a.id, guarded)) {
    const Value exponentials{&c.builder, c.builder.graph()[weights].inputs[0]};
    const Value shifted{&c.builder, exponentials.node().inputs[0]};
    const Value logits{&c.builder, shifted.node().inputs[0]};
    if (aten::softmax(logits, a.rank() - 1).id == weights) {
      const Value result = matmul(c, {&c.builder, weights}, b);
      return where(is_nan(result), sum(b * 0, {b.rank() - 2}), result);
    }
  }
  return matmul(c, Matcher(c.builder.graph()).match(a.id, softmax) ? a : factor(c, 0), b);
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
  const Value matrices = index_select(c.flag("transB") ? transposed(weights) : weights, 0, groups);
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
