#pragma once

#include "api/compiler/options.h"
#include "graph/ir/closed_graph.h"

namespace braze::api {

/// Replaces the weights by values that follow from them alone, wherever those take no more bytes.
/// After quantize_layers(), that leaves the rounded forms and drops the originals.
ClosedGraph fold_weights(const ClosedGraph& closed, Options options);

}  // namespace braze::api
