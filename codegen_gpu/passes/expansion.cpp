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

}  // namespace

Graph expand_cpu_calls(Graph graph) {
  using namespace pattern;
  const Pattern root = either({kind<node::ConvWeightGradient>(), kind<node::EmbeddingBag>()});
  return rewrite(std::move(graph), root, [](const Site& site) {
    const auto* gradient = site.node.as<node::ConvWeightGradient>();
    if (gradient == nullptr) return bags_as_scatter(site);
    return weight_gradient_as_matmul(gradient->conv, site.input(0), site.input(1),
                                     site.node.type.shape);
  });
}

}  // namespace braze::codegen_gpu
