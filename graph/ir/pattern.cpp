#include "graph/ir/pattern.h"

#include <algorithm>

namespace braze::graph::pattern {

bool Matcher::match(NodeId id, const Pattern& pattern) {
  const std::size_t before = bound_.size();
  if (pattern(*this, id)) return true;
  unbind(before);
  return false;
}

void Matcher::unbind(std::size_t kept) {
  for (; bound_.size() > kept; bound_.pop_back()) *bound_.back() = kUnbound;
}

int Matcher::uses(NodeId id) {
  if (uses_.empty()) {
    uses_.resize(graph.nodes.size());
    for (const Node& node : graph.nodes) {
      for (const NodeId input : node.inputs) ++uses_[input];
    }
    for (const NodeId result : results_of(graph)) ++uses_[result];
  }
  return uses_[id];
}

Pattern node_if(std::function<bool(const Node&)> test, std::vector<Pattern> operands) {
  return [test = std::move(test), operands = std::move(operands)](Matcher& matcher, NodeId id) {
    const Node& node = matcher.graph[id];
    bool matches = test(node);
    for (std::size_t k = 0; matches && k < operands.size(); ++k)
      matches = operands[k](matcher, node.inputs.at(k));
    return matches;
  };
}

Pattern any() {
  return [](Matcher& /*matcher*/, NodeId /*id*/) { return true; };
}

Pattern op(Op op, std::vector<Pattern> operands) {
  return node_if([op](const Node& node) { return is_op(node, op); }, std::move(operands));
}

Pattern commuted(Op own, const Pattern& a, const Pattern& b) {
  return either({op(own, {a, b}), op(own, {b, a})});
}

Pattern literal(double value) {
  return node_if([value](const Node& node) { return constant_of(node) == value; });
}

Pattern bind(NodeId& variable, Pattern pattern) {
  return [&variable, pattern = std::move(pattern)](Matcher& matcher, NodeId id) {
    if (variable == kUnbound) *matcher.bound_.emplace_back(&variable) = id;
    return variable == id && pattern(matcher, id);
  };
}

Pattern either(std::vector<Pattern> patterns) {
  return [patterns = std::move(patterns)](Matcher& matcher, NodeId id) {
    return std::ranges::any_of(patterns,
                               [&](const Pattern& each) { return matcher.match(id, each); });
  };
}

Pattern used(int times, Pattern pattern) {
  return [times, pattern = std::move(pattern)](Matcher& matcher, NodeId id) {
    return pattern(matcher, id) && matcher.uses(id) == times;
  };
}

}  // namespace braze::graph::pattern
