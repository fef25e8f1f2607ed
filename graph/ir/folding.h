#pragma once

#include <optional>

#include "graph/ir/builder.h"

namespace braze::graph {

/// A simpler value that equals `node` bit for bit, added to `builder`, if there is one.
std::optional<Value> fold(Builder& builder, const Node& node);

}  // namespace braze::graph
