#include "codegen_cpu/kernels/gemm_kernel.h"
#include "codegen_cpu/passes/passes.h"
#include "graph/passes/frozen_nodes.h"
#include "graph/passes/rewriting.h"

namespace braze::codegen_cpu {
namespace {

constexpr std::int64_t kFew = GemmKernel::kMostStreamingRows;
/// Fewer multiply-adds than this do not repay compiling a kernel.
constexpr double kLeastWork = 1 << 16;
/// A GEMM of this many multiply-adds spends most of its time on getting started.
constexpr std::int64_t kTinyMatmul = 1024;
constexpr std::int64_t kLeastStreamedDepth = 64;
/// A result no larger than this along both axes cannot occupy several threads.
constexpr std::int64_t kSmallSide = 96;
/// It does not depend on the thread count, so neither does the result.
constexpr std::int64_t kSplitDepth = 2048;
constexpr std::int64_t kLeastSplits = 4;

Value split_depth(Value a, Value b) {
  Builder& builder = *a.builder;
  const int axis = a.rank() - 2;
  const Expr depth = b.size(axis);
  const Expr splits = floor_div(depth, kSplitDepth);
  const Expr whole = splits * kSplitDepth;
  const auto in_splits = [&](Value x) {
    Shape shape = x.shape();
    shape[axis] = kSplitDepth;
    shape.insert(shape.begin() + axis, splits);
    return builder.reshape(builder.slice(x, axis, 0, whole), shape);
  };
  const auto rest = [&](Value x) { return builder.slice(x, axis, whole, mod(depth, kSplitDepth)); };
  const Value sums = builder.reduce(
      Op::Add, builder.matmul(transposed(in_splits(transposed(a))), in_splits(b)), {axis});
  if (whole == depth) return sums;
  return builder.pointwise(Op::Add,
                           {sums, builder.matmul(transposed(rest(transposed(a))), rest(b))});
}

std::optional<Value> reshaped(Value a, Value b, bool has_frozen_right) {
  Builder& builder = *a.builder;
  const Expr rows = a.size(-2), depth = a.size(-1), columns = b.size(-1);
  const auto hint = [&](const Expr& size) { return static_cast<double>(builder.hint(size)); };
  const double work = hint(numel(a.shape())) * hint(columns);
  if (work < kLeastWork) return std::nullopt;
  const bool has_few_columns = provably_le(columns, kFew);
  if ((has_few_columns && provably_le(rows, kFew)) || depth == 1 ||
      (provably_le(depth, kFew) && provably_le(columns, 2 * kFew)) ||
      provably_le(rows * depth * columns, kTinyMatmul))
    return builder.sum_of_products(a, b);
  if (work == hint(rows) * hint(depth) * hint(columns) && !has_frozen_right &&
      std::max(hint(rows), hint(columns)) <= kSmallSide &&
      hint(depth) >= kLeastSplits * kSplitDepth)
    return split_depth(a, b);
  if (has_few_columns && hint(rows) > kFew && hint(depth) >= kLeastStreamedDepth)
    return transposed(builder.matmul(transposed(b), transposed(a)));
  return std::nullopt;
}

}  // namespace

Graph reshape_matmuls(Graph graph) {
  const std::vector<bool> frozen = frozen_nodes(graph);
  const auto is_plain = [](const Node& node) {
    return node.as<node::Matmul>() && is_float(node.type.dtype) &&
           weight_format(node.kind) == WeightFormat::F32;
  };
  return rewrite(std::move(graph), pattern::node_if(is_plain), [&](const Site& site) {
    return reshaped(site.input(0), site.input(1), frozen[site.node.inputs[1]]);
  });
}

}  // namespace braze::codegen_cpu
