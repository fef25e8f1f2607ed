#include <numbers>

#include "codegen_gpu/passes/passes.h"
#include "graph/ir/conv_terms.h"
#include "graph/passes/rewriting.h"

namespace braze::codegen_gpu {
namespace {

/// Adds row i of `rows` to row groups[i] of `count` rows of zeros.
Value sum_by(Value groups, Value rows, const Expr& count) {
  Builder& builder = *rows.builder;
  const Value zeros = builder.literal(0.0, rows.dtype(), {count, rows.size(1)});
  return builder.scatter(zeros, rows, {{index_operand(0, count), Expr::axis(1, rows.size(1))}},
                         {builder.reshape(groups, {rows.size(0), 1})}, Op::Add);
}

Value bags_as_scatter(const Site& site) {
  Builder& builder = site.builder;
  const Expr bags = site.node.type.shape[0];
  const Expr width = site.node.type.shape[1];
  const Expr entries = site.input(1).size(0);
  const auto column = [&](int k) { return builder.reshape(site.input(k), {entries, 1}); };
  const IndexMap by_index{{index_operand(0, site.input(0).size(0)), Expr::axis(1, width)}};
  Value rows = builder.reindex(site.input(0), {entries, width}, by_index, {column(1)});
  if (site.node.inputs.size() > 3) rows = builder.pointwise(Op::Mul, {rows, column(3)});
  // An entry's bag is the number of bags that have ended. One more takes what follows the last.
  const Value ends = sum_by(builder.slice(site.input(2), 0, 1, bags),
                            builder.literal(1.0, DType::I64, {bags, 1}), entries + 1);
  const Value bag_of = builder.slice(builder.scan(Op::Add, ends, 0), 0, 0, entries);
  return builder.slice(sum_by(bag_of, rows, bags + 1), 0, 0, bags);
}

/// In quadratic time. Only graphs that were traced on the CPU come here.
Value fft_as_matmul(const Site& site) {
  Builder& builder = site.builder;
  const Value x = site.input(0);
  const Shape& result = site.node.type.shape;
  const bool inverse = site.node.as<node::Fft>()->inverse;
  const Expr length = inverse ? result[1] : x.size(1);
  const Shape shape{x.size(1), x.rank() - 1, result[1], std::ssize(result) - 1};
  const std::vector<Expr> at = axes_of(shape);
  const auto real = [&](const Expr& value) {
    return builder.cast(builder.index(value, shape), DType::F64);
  };
  // A quarter turn leads from one part to the other, and from the sine to the cosine.
  const Expr quarters =
      mod((inverse ? 4 : -4) * at[0] * at[2] + (at[1] - at[3] + 1) * length, 4 * length);
  const Value step = builder.literal(
      std::numbers::pi / 2 / static_cast<double>(length.constant_term()), DType::F64);
  // A real signal has most frequencies twice. The sine of a half turn must be exactly 0.
  const Expr copies = result.size() == 2 ? min(mod(2 * at[0], length), 1) + 1 : 1;
  const Value roots = builder.pointwise(
      Op::Mul, {builder.pointwise(Op::Sin, {builder.pointwise(Op::Mul, {real(quarters), step})}),
                real(copies * min(mod(quarters, 2 * length), 1))});
  const Expr depth = shape[0] * shape[1];
  const Value matrix =
      builder.reshape(builder.cast(roots, x.dtype()), {depth, shape[2] * shape[3]});
  return builder.reshape(builder.matmul(builder.reshape(x, {x.size(0), depth}), matrix), result);
}

}  // namespace

Graph expand_cpu_calls(Graph graph) {
  using namespace pattern;
  const Pattern root =
      either({kind<node::ConvWeightGradient>(), kind<node::EmbeddingBag>(), kind<node::Fft>()});
  return rewrite(std::move(graph), root, [](const Site& site) {
    const auto* gradient = site.node.as<node::ConvWeightGradient>();
    if (gradient == nullptr)
      return site.node.as<node::Fft>() ? fft_as_matmul(site) : bags_as_scatter(site);
    return weight_gradient_as_matmul(gradient->conv, site.input(0), site.input(1),
                                     site.node.type.shape);
  });
}

}  // namespace braze::codegen_gpu
