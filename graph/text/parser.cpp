#include "graph/text/parser.h"

#include "graph/ir/verifier.h"
#include "graph/text/text_reader.h"

namespace braze::graph {
namespace {

std::vector<int> read_numbers(TextReader& in) {
  std::vector<int> found;
  in.list("[", "]", [&] { found.push_back(in.number()); });
  return found;
}

std::vector<std::int64_t> read_integers(TextReader& in) {
  std::vector<std::int64_t> found;
  in.list("[", "]", [&] { found.push_back(in.integer()); });
  return found;
}

IndexMap read_map(TextReader& in) {
  if (in.sees("(")) in.list("(", ")", [&] { in.variable(AtomKind::Value); });
  IndexMap map{in.exprs()};
  if (in.accept("if")) map.conditions = in.exprs();
  in.forget(AtomKind::Value);
  return map;
}

WeightFormat read_weight_format(TextReader& in) {
  for (const WeightTraits& row : kWeightFormats) {
    if (in.accept(row.name)) return row.format;
  }
  return WeightFormat::F32;
}

node::Conv read_conv(TextReader& in) {
  return {read_integers(in),      read_integers(in),
          read_integers(in),      read_integers(in),
          in.integer(),           in.boolean(),
          read_weight_format(in), in.accept("else") ? in.number() : 0,
          in.accept("inexact")};
}

node::Assert read_assert(TextReader& in) {
  const int kind = in.number();
  ensure(kind <= static_cast<int>(ErrorKind::Io), "there is no error of kind {}", kind);
  return {static_cast<ErrorKind>(kind), in.quoted()};
}

void read_line(TextReader& in, Graph& graph, const OlderGrammar& older = {});

/// The node that holds it verifies it.
Subgraph read_subgraph(TextReader& in, std::string_view name) {
  in.expect(name);
  in.forget(AtomKind::Axis);
  Graph graph;
  in.block([&] { read_line(in, graph); });
  return std::make_shared<const Graph>(std::move(graph));
}

node::AttentionSettings read_attention(TextReader& in) {
  return {to_double(in.scalar()), in.accept("plain"),
          in.accept("dropout") ? to_double(in.scalar()) : 0,
          in.sees("score_mod") ? read_subgraph(in, "score_mod") : nullptr,
          in.sees("mask") ? read_subgraph(in, "mask") : nullptr};
}

node::HostCall read_host_call(TextReader& in) {
  node::HostCall call{in.number(), in.quoted(), {}, read_numbers(in)};
  while (in.sees("[")) call.strides.push_back(in.exprs());
  return call;
}

void read_node(TextReader& in, Graph& graph, const OlderGrammar& older) {
  const auto id = static_cast<NodeId>(graph.nodes.size());
  in.new_id('%', graph.nodes.size());
  in.expect("=");
  Node node;
  node.inputs = in.trailing_ids();
  node.type = in.type();
  const bool spans_update = in.sees("scatter") && node.inputs.size() > 1 &&
                            static_cast<std::size_t>(node.inputs[1]) < graph.nodes.size();
  const Shape& domain = spans_update ? graph[node.inputs[1]].type.shape : node.type.shape;
  for (int axis = 0; axis < std::ssize(domain); ++axis)
    in.declare(AtomKind::Axis, axis, domain[axis]);
  std::vector<TensorType> types;
  for (const NodeId input : older ? node.inputs : std::vector<NodeId>()) {
    if (input >= 0 && input < id) types.push_back(graph[input].type);
  }
  const std::optional<NodeKind> migrated = older ? older(in, types) : std::nullopt;
  node.kind = migrated ? *migrated : read_node_kind(in);
  in.forget(AtomKind::Axis);
  if (node.inputs.empty()) node.inputs = in.trailing_ids();  // They follow its last subgraph.

  if (auto* literal = std::get_if<node::Literal>(&node.kind)) {
    literal->value = convert(literal->value, node.type.dtype);
  } else if (auto* reindex = std::get_if<node::Reindex>(&node.kind)) {
    reindex->fill = convert(reindex->fill, node.type.dtype);
  } else if (const auto* input = node.as<node::Input>()) {
    ensure(input->index == std::ssize(graph.inputs), "input {} comes next", graph.inputs.size());
    graph.inputs.push_back(id);
  }
  graph.nodes.push_back(std::move(node));
}

void read_line(TextReader& in, Graph& graph, const OlderGrammar& older) {
  if (in.sees("%")) {
    read_node(in, graph, older);
  } else if (in.accept("output")) {
    graph.outputs.push_back({in.id('%'), in.exprs()});
  } else if (in.accept("update")) {
    graph.updates.push_back({in.id('%'), in.id('%')});
  } else {
    in.expected("a symbol, node, output or update");
  }
}

}  // namespace

// Braces evaluate their elements in order.
NodeKind read_node_kind(TextReader& in) {
  if (in.accept("input")) return node::Input{in.number(), in.exprs(), in.accept("frozen")};
  if (in.accept("literal")) return node::Literal{in.scalar()};
  if (in.accept("index")) return node::Index{in.expr()};
  if (in.accept("reindex")) {
    return node::Reindex{read_map(in), in.accept("else") ? in.scalar() : std::int64_t{0}};
  }
  if (in.accept("concat")) return node::Concat{in.number()};
  if (in.accept("reduce")) return node::Reduce{in.op(), read_numbers(in)};
  if (in.accept("scan")) return node::Scan{in.op(), in.number()};
  if (in.accept("scatter")) {
    const auto combine = in.accept("set") ? std::nullopt : std::optional(in.op());
    return node::Scatter{read_map(in), combine};
  }
  if (in.accept("arg_sort")) return node::ArgSort{in.number(), in.boolean(), in.accept("last")};
  if (in.accept("matmul")) return node::Matmul{read_weight_format(in)};
  if (in.accept("grouped_matmul")) return node::GroupedMatmul{read_weight_format(in)};
  if (in.accept("quantized_matmul"))
    return node::QuantizedMatmul{in.number(), in.accept("rounds"), in.accept("grouped")};
  if (in.accept("conv")) return read_conv(in);
  if (in.accept("conv_weight_gradient")) return node::ConvWeightGradient{read_conv(in)};
  if (in.accept("embedding_bag")) return node::EmbeddingBag{};
  if (in.accept("fft")) return node::Fft{in.accept("inverse")};
  if (in.accept("attention")) return node::Attention{read_attention(in)};
  if (in.accept("attention_gradient")) return node::AttentionGradient{read_attention(in)};
  if (in.accept("cond")) return node::Cond{read_subgraph(in, "then"), read_subgraph(in, "else")};
  if (in.accept("loop")) return node::While{read_subgraph(in, "while"), read_subgraph(in, "do")};
  if (in.accept("for"))
    return node::For{in.number(), in.number(), in.accept("reverse"), read_subgraph(in, "do")};
  if (in.accept("side_result")) return node::SideResult{in.number()};
  if (in.accept("assert")) return read_assert(in);
  if (in.accept("host_call")) return read_host_call(in);
  if (in.accept("host_result")) return node::HostResult{in.number(), in.exprs()};
  return node::Pointwise{in.op()};
}

Expr parse_expr(std::string_view text, int symbol_count) {
  Expr expr;
  TextReader in;
  for (int id = 0; id < symbol_count; ++id) in.declare_symbol(id, std::nullopt);
  in.read(text, [&] { expr = in.expr(); });
  return expr;
}

Graph parse_graph(std::string_view text) { return parse_older_graph(text, {}); }

Graph parse_older_graph(std::string_view text, const OlderGrammar& older) {
  Graph graph;
  TextReader in;
  in.read(text, [&] {
    if (in.accept("symbol")) return in.symbol(graph.hints, graph.lower_bounds);
    const bool is_node = in.sees("%");
    const bool is_output = in.sees("output");
    read_line(in, graph, older);
    if (is_node)
      return verify(graph, graph.nodes.back(), static_cast<NodeId>(graph.nodes.size()) - 1);
    is_output ? verify(graph, graph.outputs.back()) : verify(graph, graph.updates.back());
  });
  return graph;
}

}  // namespace braze::graph
