#pragma once

#include <functional>
#include <optional>
#include <string_view>

#include "graph/ir/graph.h"

namespace braze::graph {

class TextReader;

/// The inverse of to_string(graph), less the origins. The graph is verified, but not folded.
/// Malformed text is an InvalidArgument error that names the line.
Graph parse_graph(std::string_view text);

/// May read the kind of a node with these inputs, in the grammar of an earlier release.
using OlderGrammar =
    std::function<std::optional<NodeKind>(TextReader&, std::span<const TensorType> inputs)>;
Graph parse_older_graph(std::string_view text, const OlderGrammar& older);

/// The inverse of to_string(expr), for one that holds only symbols.
Expr parse_expr(std::string_view text, int symbol_count);

/// The inverse of to_string(kind). The axes that it uses must be in the reader's scope.
NodeKind read_node_kind(TextReader& in);

}  // namespace braze::graph
