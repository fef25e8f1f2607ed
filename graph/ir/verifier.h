#pragma once

#include "graph/ir/graph.h"

namespace braze::graph {

/// Throws an Internal error unless `node`, at position `id`, fits its inputs in `graph`.
void verify(const Graph& graph, const Node& node, NodeId id);
void verify(const Graph& graph, const Output& output);
void verify(const Graph& graph, const Update& update);
void verify(const Graph& graph);

/// Why `op` cannot take operands of these dtypes, as many as it needs, and give `result`. Empty if
/// it can.
std::string_view dtype_problem(Op op, std::span<const DType> operands, DType result);

}  // namespace braze::graph
