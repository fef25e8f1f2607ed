#include "codegen_cpu/library/gemm/problem.h"
#include "codegen_cpu/passes/passes.h"
#include "graph/passes/narrowing.h"
#include "graph/passes/rewriting.h"

namespace braze::codegen_cpu {
namespace {

bool is_bfloat16(DType dtype) { return dtype == DType::BF16; }

std::optional<Value> narrowed(const Site& site) {
  Node node = site.input(0).node();
  if (!is_bfloat16(site.node.type.dtype) || !as_standard_attention(node.kind) ||
      attention_settings(node.kind)->dropout > 0)
    return std::nullopt;
  for (NodeId& input : std::span(node.inputs).first(3)) {
    const auto narrow = before_cast({&site.builder, input}, is_bfloat16);
    if (!narrow) return std::nullopt;
    input = narrow->id;
  }
  node.type.dtype = DType::BF16;
  return site.builder.add(std::move(node));
}

}  // namespace

Graph narrow_attention(Graph graph, Isa isa) {
  if (!fits_tiles(DType::BF16, isa)) return graph;
  // One use means that nothing reads its statistics.
  const auto rounded = pattern::op(Op::Cast, {pattern::used(1, pattern::kind<node::Attention>())});
  return rewrite(std::move(graph), rounded, narrowed);
}

}  // namespace braze::codegen_cpu
