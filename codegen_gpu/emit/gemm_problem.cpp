#include "codegen_gpu/emit/gemm_problem.h"

#include "graph/ir/conv_terms.h"
#include "lowering/ir/layout.h"
#include "lowering/passes/passes.h"

namespace braze::codegen_gpu {
namespace {

GemmProblem matmul_problem(const Call& call) {
  const Shape& left = call.arguments[0].type.shape;
  const Shape batch(left.begin(), left.end() - 2);
  const auto at = [batch](const Expr& flat, const Expr& row, const Expr& column) {
    IndexMap map{unflatten(flat, batch)};
    map.indices.insert(map.indices.end(), {row, column});
    return map;
  };
  return {numel(batch),
          left[batch.size()],
          columns_of(call),
          left.back(),
          at,
          [at](const Expr& flat, const Expr& column, const Expr& depth) {
            return at(flat, depth, column);
          }};
}

GemmProblem conv_problem(const Call& call, const node::Conv& settings) {
  const ConvTerms conv(settings, call.arguments[0].type.shape, call.arguments[1].type.shape);
  Shape places = call.results[0].type.shape;
  places.erase(places.begin() + 1);
  return {settings.groups,
          numel(places),
          conv.filters(),
          numel(conv.terms()),
          [=](const Expr& group, const Expr& row, const Expr& depth) {
            return conv.in_image(group, unflatten(row, places), unflatten(depth, conv.terms()));
          },
          [=](const Expr& group, const Expr& filter, const Expr& depth) {
            return conv.in_weight(group, filter, unflatten(depth, conv.terms()));
          },
          true};
}

GemmProblem grouped_problem(const Call& call) {
  const auto* quantized = std::get_if<node::QuantizedMatmul>(&call.callee);
  const Shape& left = call.arguments[0].type.shape;
  const bool has_ends = quantized == nullptr || quantized->is_grouped;
  return {call.arguments[1].type.shape[0],
          left[0],
          columns_of(call),
          left[1],
          [](const Expr& /*matrix*/, const Expr& row, const Expr& depth) {
            return IndexMap{{row, depth}};
          },
          [](const Expr& matrix, const Expr& column, const Expr& depth) {
            return IndexMap{{matrix, depth, column}};
          },
          false,
          has_ends ? std::optional(call.arguments.back()) : std::nullopt,
          quantized};
}

}  // namespace

GemmProblem gemm_problem(const Call& call) {
  if (const auto* conv = std::get_if<node::Conv>(&call.callee)) return conv_problem(call, *conv);
  return is_gemm(call.callee) ? matmul_problem(call) : grouped_problem(call);
}

}  // namespace braze::codegen_gpu
