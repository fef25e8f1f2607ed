#pragma once

#include <functional>
#include <vector>

#include "graph/ir/graph.h"

// Patterns describe a few nodes of a graph, from the result towards its operands:
//
//   NodeId x = kUnbound;
//   if (Matcher(graph).match(id, op(Op::Mul, {bind(x), bind(x)}))) ...  // id is x * x.

namespace braze::graph::pattern {

inline constexpr NodeId kUnbound = -1;

class Matcher;
using Pattern = std::function<bool(Matcher&, NodeId)>;

class Matcher {
 public:
  explicit Matcher(const Graph& searched) : graph(searched) {}

  /// On a match, the variables of the pattern are bound. Otherwise they are as they were.
  bool match(NodeId id, const Pattern& pattern);
  /// Unbinds the variables of earlier matches, but for the first `kept`. They must still exist.
  void unbind(std::size_t kept = 0);
  /// How many operands, outputs and updates are this node.
  int uses(NodeId id);

  const Graph& graph;

 private:
  friend Pattern bind(NodeId& variable, Pattern pattern);

  std::vector<NodeId*> bound_;
  std::vector<int> uses_;
};

/// A node that passes `test`, and whose first inputs match `operands`.
Pattern node_if(std::function<bool(const Node&)> test, std::vector<Pattern> operands = {});
Pattern any();
Pattern op(Op op, std::vector<Pattern> operands);
/// With its two operands in either order.
Pattern commuted(Op own, const Pattern& a, const Pattern& b);
Pattern literal(double value);

template <class Kind>
Pattern kind(std::vector<Pattern> operands = {}) {
  return node_if([](const Node& node) { return node.as<Kind>() != nullptr; }, std::move(operands));
}

/// Sets an unbound variable to the node. One that is bound already matches only its node.
Pattern bind(NodeId& variable, Pattern pattern = any());
/// The first that matches.
Pattern either(std::vector<Pattern> patterns);
Pattern used(int times, Pattern pattern);

}  // namespace braze::graph::pattern
