#include "capture/values/nested.h"

#include <algorithm>

#include "graph/passes/passes.h"

namespace braze::capture::aten {

Nested::Nested(const Builder& outer) {
  const Graph& graph = outer.graph();
  for (std::size_t k = 0; k < graph.hints.size(); ++k)
    builder_.symbol(graph.hints[k], graph.lower_bounds[k]);
}

Value Nested::parameter(const TensorType& type) {
  ++parameters_;
  return builder_.input(type, row_major_strides(type.shape));
}

Values Nested::parameters_like(const Values& values) {
  Values parameters;
  for (const Value x : values) parameters.push_back(parameter(x.node().type));
  return parameters;
}

Value Nested::capture(Value outer) {
  const Node& node = outer.node();
  if (node.as<node::Literal>() || node.as<node::Index>())
    return builder_.add(node.kind, {}, node.type);
  const auto known = std::ranges::find(captured_, outer.id, &Value::id);
  if (known != captured_.end())
    return {&builder_, builder_.graph().inputs[parameters_ + (known - captured_.begin())]};
  captured_.push_back(outer);
  return builder_.input(node.type, row_major_strides(node.type.shape));
}

std::optional<Value> Nested::source_of(const node::Input& input) const {
  if (input.index < parameters_) return std::nullopt;
  return captured_[input.index - parameters_];
}

Subgraph Nested::finish(const Values& outputs) {
  for (const Value output : outputs) builder_.output(output, row_major_strides(output.shape()));
  return std::make_shared<const Graph>(eliminate_dead_code(std::move(builder_).finish()));
}

Values for_loop(const Values& carried, const Values& scanned, bool reverse,
                const std::function<Values(Nested&, const Values&)>& body) {
  Builder& builder = *scanned.at(0).builder;
  Nested nested(builder);
  Values parameters = nested.parameters_like(carried);
  for (const Value x : scanned)
    parameters.push_back(nested.parameter({x.dtype(), part(x.shape(), 1, x.rank())}));
  const Values outputs = body(nested, parameters);
  Values inputs = carried;
  inputs.insert(inputs.end(), scanned.begin(), scanned.end());
  inputs.insert(inputs.end(), nested.captured().begin(), nested.captured().end());
  return builder.control_flow(
      node::For{static_cast<int>(carried.size()), static_cast<int>(scanned.size()), reverse,
                nested.finish(outputs)},
      inputs);
}

Values while_loop(const Values& carried, Value limit, Nested& body, const Values& next) {
  Builder& builder = *carried.at(0).builder;
  Nested condition(builder);
  const Values given = condition.parameters_like(carried);
  // Both subgraphs take the same inputs.
  body.capture(limit);
  for (const Value x : body.captured()) condition.capture(x);
  const Value flags = given[1];
  const Value goes_on =
      flags.rank() == 0 ? flags : condition.builder().reduce(Op::Maximum, flags, all_axes(flags));
  const node::While loop{condition.finish({goes_on & (given[0] < condition.capture(limit))}),
                         body.finish(next)};
  Values inputs = carried;
  inputs.insert(inputs.end(), body.captured().begin(), body.captured().end());
  return builder.control_flow(loop, inputs);
}

}  // namespace braze::capture::aten
