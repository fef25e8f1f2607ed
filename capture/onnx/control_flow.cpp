#include "capture/onnx/formulas.h"

// A branch or a loop becomes a node with subgraphs if its shapes allow that. Otherwise the path
// that this call takes is written out, and the graph is guarded against any other.

namespace braze::capture::onnx {
namespace {

constexpr int kMostUnrolled = 1024;

const OnnxGraph& graph_of(Call& c, std::string_view name) {
  return *c.attribute<std::shared_ptr<const OnnxGraph>>(name);
}

Values tensors_of(const Items& items) {
  Values values;
  for (const Item& each : items) {
    refuse_if(each.is_sequence, "a subgraph takes or gives a sequence");
    values.push_back(each.exact());
  }
  return values;
}

Values joined_values(Values front, const Values& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

/// `x` with the very type of `like`.
Value conformed(Call& c, Value x, const TensorType& like) {
  const auto equal = [&](const Expr& a, const Expr& b) { return c.sizes.are_equal(a, b); };
  refuse_if(x.dtype() != like.dtype || !std::ranges::equal(x.shape(), like.shape, equal),
            "a subgraph changes a shape");
  return broadcast(x, like.shape);
}

Value as_flag(Call& c, Value x) { return cast(c.reshaped(x, {}), DType::Bool); }

bool is_true(Call& c, Value flag) { return c.sizes.fixed(c.exprs(as_flag(c, flag))[0]) != 0; }

/// Nothing if `attempt` is refused, or does not fit this call's sizes.
std::optional<Items> attempted(const std::function<Values()>& attempt) {
  try {
    const Values values = attempt();
    return Items(values.begin(), values.end());
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::OutOfMemory) throw;
    return std::nullopt;
  }
}

Values as_cond(Call& c, Value flag, const OnnxGraph& if_true, const OnnxGraph& if_false) {
  Nested first(c.builder), second(c.builder);
  Scope first_scope(c.scope, first), second_scope(c.scope, second);
  const Values results = tensors_of(c.import_subgraph(if_true, first_scope, {}));
  for (const Value x : first.captured()) second.capture(x);
  Values others = tensors_of(c.import_subgraph(if_false, second_scope, {}));
  for (const Value x : second.captured()) first.capture(x);
  demand(others.size() == results.size(), "its branches differ in their outputs");
  for (std::size_t k = 0; k < results.size(); ++k)
    others[k] = conformed(c, others[k], results[k].node().type);
  return c.builder.control_flow(node::Cond{first.finish(results), second.finish(others)},
                                joined_values({flag}, first.captured()));
}

Items branch(Call& c) {
  const OnnxGraph &if_true = graph_of(c, "then_branch"), &if_false = graph_of(c, "else_branch");
  const Value flag = as_flag(c, c[0]);
  // An input that picks a mode has few values, and weights are packed only outside subgraphs.
  const bool is_mode = c.scope.is_whole_graph() && c.scope.import.request.probe &&
                       behind_views(flag).node().as<node::Input>() != nullptr;
  if (c.scope.known(flag) == nullptr && !is_mode) {
    if (auto results = attempted([&] { return as_cond(c, flag, if_true, if_false); }))
      return *results;
  }
  return c.import_subgraph(is_true(c, flag) ? if_true : if_false, c.scope, {});
}

class Loop {
 public:
  explicit Loop(Call& c) : c_(c), body_(graph_of(c, "body")), initial_(c.items(2)) {
    demand(body_.outputs.size() > initial_.size(), "its body has too few outputs");
    if (c.has(0)) limit_ = cast(c.scalar(0), DType::I64);
    if (c.has(1)) flag_ = as_flag(c, c[1]);
  }

  Items run() {
    if (const auto bags = as_embedding_bags(c_, body_)) return {*bags};
    std::optional<Items> results = attempted([&] { return as_nodes(); });
    return results ? *results : unrolled();
  }

 private:
  /// Whether to go on, the carried values, and the slices of the other results.
  Values step(Scope& scope, Value iteration, const Values& carried) {
    Items inputs{iteration, scope.builder.literal(1.0, DType::Bool)};
    inputs.insert(inputs.end(), carried.begin(), carried.end());
    Values outputs = tensors_of(c_.import_subgraph(body_, scope, inputs));
    outputs[0] = as_flag(c_, outputs[0]);
    for (std::size_t k = 0; k < carried.size(); ++k)
      outputs[k + 1] = conformed(c_, outputs[k + 1], carried[k].node().type);
    return outputs;
  }

  /// A While, if the body may end it. If it stacks results too, that only counts the steps of a
  /// For.
  Values as_nodes() {
    const Values initial = tensors_of(initial_);
    const Values carried = joined_values({c_.builder.index(0), flag_}, initial);
    Nested body(c_.builder);
    Scope scope(c_.scope, body);
    const Values given = body.parameters_like(carried);
    Values outputs = step(scope, given[0], {given.begin() + 2, given.end()});
    const bool stacks = outputs.size() > initial.size() + 1;
    if (stacks && c_.has(0) && is_literal(outputs[0], 1) && is_literal(flag_, 1))
      return counted(initial, c_.sizes.larger(c_.exprs(limit_)[0], 0));

    outputs.resize(initial.size() + 1);
    const Values results =
        while_loop(carried, limit_, body, joined_values({given[0] + 1}, outputs));
    return stacks ? counted(initial, c_.exprs(results[0])[0])
                  : Values(results.begin() + 2, results.end());
  }

  Values counted(const Values& initial, const Expr& steps) {
    return for_loop(
        initial, {iota(c_.builder, steps)}, false, [&](Nested& body, const Values& given) {
          Scope scope(c_.scope, body);
          const Values outputs = step(scope, given.back(), {given.begin(), given.end() - 1});
          return Values(outputs.begin() + 1, outputs.end());
        });
  }

  Items unrolled() {
    Items carried = initial_;
    std::vector<Values> slices(body_.outputs.size() - 1 - carried.size());
    Value flag = flag_;
    for (int iteration = 0; is_true(c_, limit_ > iteration) && is_true(c_, flag); ++iteration) {
      refuse_if(iteration == kMostUnrolled,
                fmt::format("its shapes change, for over {} steps", kMostUnrolled));
      Items inputs{c_.builder.index(iteration), c_.builder.literal(1.0, DType::Bool)};
      inputs.insert(inputs.end(), carried.begin(), carried.end());
      const Items outputs = c_.import_subgraph(body_, c_.scope, inputs);
      flag = outputs[0].exact();
      std::copy_n(outputs.begin() + 1, carried.size(), carried.begin());
      for (std::size_t k = 0; k < slices.size(); ++k) {
        slices[k].push_back(unsqueeze(outputs[1 + carried.size() + k].exact(), 0));
        c_.sizes.require_equal(slices[k].back().shape(), slices[k].front().shape());
      }
    }
    for (const Values& parts : slices) {
      refuse_if(parts.empty(), "its shapes change, and it makes no step");
      carried.emplace_back(c_.builder.concat(parts, 0));
    }
    return carried;
  }

  Call& c_;
  const OnnxGraph& body_;
  Items initial_;
  Value limit_ = c_.builder.index(INT64_MAX);
  Value flag_ = c_.builder.literal(1.0, DType::Bool);
};

Items scan(Call& c) {
  refuse_if(c.node.opset < 9, "its form before opset 9 was withdrawn");
  const OnnxGraph& graph = graph_of(c, "body");
  const Values inputs = tensors_of(c.items(0));
  const std::int64_t carried = std::ssize(inputs) - c.positive("num_scan_inputs");
  demand(carried >= 0 && carried <= std::ssize(graph.outputs), "it has too few inputs or outputs");
  const auto setting = [&](const char* name, std::size_t k) {
    const Integers list = c.list(name);
    return k < list.size() ? list[k] : 0;
  };
  Values scanned(inputs.begin() + carried, inputs.end());
  for (std::size_t k = 0; k < scanned.size(); ++k) {
    Value& x = scanned[k];
    x = moved(x, checked_axis(setting("scan_input_axes", k), x.rank()), 0);
    if (setting("scan_input_directions", k) != 0) x = flipped(x, 0);
    c.sizes.require_equal(x.size(0), scanned[0].size(0));
  }
  Values results = for_loop(
      {inputs.begin(), inputs.begin() + carried}, scanned, false,
      [&](Nested& body, const Values& given) {
        Scope scope(c.scope, body);
        Values outputs = tensors_of(c.import_subgraph(graph, scope, {given.begin(), given.end()}));
        for (int k = 0; k < carried; ++k)
          outputs[k] = conformed(c, outputs[k], given[k].node().type);
        return outputs;
      });
  c.ignore({"scan_output_directions", "scan_output_axes"});
  for (std::size_t k = 0; k + carried < results.size(); ++k) {
    Value& x = results[k + carried];
    if (setting("scan_output_directions", k) != 0) x = flipped(x, 0);
    x = moved(x, 0, checked_axis(setting("scan_output_axes", k), x.rank()));
  }
  return {results.begin(), results.end()};
}

}  // namespace

Lowerings control_flow_ops() {
  return {{"If", branch}, {"Loop", +[](Call& c) { return Loop(c).run(); }}, {"Scan", scan}};
}

}  // namespace braze::capture::onnx
