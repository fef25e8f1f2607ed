#include "graph/ir/block_mask.h"

#include <algorithm>

#include "graph/ir/standard_attention.h"

namespace braze::graph {
namespace {

IndexMap block_of_score(const Shape& scores) {
  std::vector<Expr> at = axes_of(scores);
  for (const int axis : {2, 3}) at[axis] = floor_div(at[axis], kMaskBlock);
  return {at};
}

bool is_block_mask(const Graph& mask) {
  if (mask.nodes.size() != 2 || mask.inputs.size() != 1 || mask.outputs.at(0).value != 1)
    return false;
  const Shape& scores = mask[1].type.shape;
  return mask[1].as<node::Reindex>() && mask[0].type.shape == shape_in_blocks(scores) &&
         mask[1].as<node::Reindex>()->map == block_of_score(scores);
}

/// The scores are in memory only a tile at a time, so no other position of them can be read.
bool is_elementwise(const Graph& score_mod) {
  std::vector<bool> has_scores;
  for (const Node& node : score_mod.nodes) {
    const bool reads =
        std::ranges::any_of(node.inputs, [&](NodeId id) -> bool { return has_scores[id]; });
    const bool is_leaf =
        node.as<node::Input>() || node.as<node::Literal>() || node.as<node::Index>();
    if (!is_leaf && !node.as<node::Pointwise>() && (reads || !node.as<node::Reindex>()))
      return false;
    has_scores.push_back(reads || std::ssize(has_scores) == score_mod.inputs.at(0));
  }
  return true;
}

}  // namespace

Shape shape_in_blocks(Shape scores) {
  for (const int axis : {2, 3})
    scores[axis] = floor_div(scores[axis] + (kMaskBlock - 1), kMaskBlock);
  return scores;
}

Subgraph block_mask(const Shape& scores) {
  const Shape blocks = shape_in_blocks(scores);
  Graph mask;
  mask.nodes = {{node::Input{0, row_major_strides(blocks)}, {}, {DType::Bool, blocks}},
                {node::Reindex{block_of_score(scores)}, {0}, {DType::Bool, scores}}};
  mask.inputs = {0};
  mask.outputs = {{1, row_major_strides(scores)}};
  return std::make_shared<const Graph>(std::move(mask));
}

bool has_generated_score_mod(const NodeKind& kind) {
  const auto* settings = std::get_if<node::Attention>(&kind);
  return settings != nullptr && !as_standard_attention(kind) && settings->dropout == 0 &&
         settings->score_mod && is_elementwise(*settings->score_mod) &&
         (!settings->mask || is_block_mask(*settings->mask));
}

}  // namespace braze::graph
