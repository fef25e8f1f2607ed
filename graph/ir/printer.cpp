#include "graph/ir/printer.h"

#include <fmt/ranges.h>

#include <set>

#include "support/overloaded.h"
#include "support/text.h"

namespace braze::graph {
namespace {

std::string map_text(const IndexMap& map) {
  std::set<std::string> ranges;
  for (const auto* exprs : {&map.indices, &map.conditions}) {
    for (const Expr& expr : *exprs) {
      expr.for_each_variable([&](const Atom& atom) {
        if (atom.kind != AtomKind::Value) return;
        ranges.insert(fmt::format("v{} < {}", atom.id, to_string(atom.extent())));
      });
    }
  }
  std::string text = ranges.empty() ? "" : fmt::format("({}) ", fmt::join(ranges, ", "));
  text += to_string(map.indices);
  return map.conditions.empty() ? text : text + " if " + to_string(map.conditions);
}

/// All but the symbols.
std::string body_text(const Graph& graph) {
  std::string text;
  for (std::size_t id = 0; id < graph.nodes.size(); ++id)
    text += fmt::format("%{} = {}\n", id, to_string(graph.nodes[id]));
  for (const Output& output : graph.outputs)
    text += fmt::format("output %{} {}\n", output.value, to_string(output.strides));
  for (const Update& update : graph.updates)
    text += fmt::format("update %{} %{}\n", update.input, update.value);
  return text;
}

/// Nothing for a null subgraph.
std::string block_text(std::string_view name, const Subgraph& subgraph) {
  if (!subgraph) return "";
  std::string text = fmt::format(" {} {{\n", name);
  const std::string body = body_text(*subgraph);
  for (std::string_view rest = body; !rest.empty();) text += fmt::format("  {}\n", take_line(rest));
  return text + "}";
}

std::string attention_text(std::string_view name, const node::AttentionSettings& n) {
  return fmt::format("{} {}{}{}{}{}", name, to_string(Scalar(n.scale)),
                     n.plain_softmax ? " plain" : "",
                     n.dropout > 0 ? " dropout " + to_string(Scalar(n.dropout)) : "",
                     block_text("score_mod", n.score_mod), block_text("mask", n.mask));
}

std::string format_text(WeightFormat format) {
  return format == WeightFormat::F32 ? "" : fmt::format(" {}", traits(format).name);
}

std::string conv_text(const node::Conv& n) {
  return fmt::format("{} {} {} {} {} {}{}{}{}", n.stride, n.padding, n.dilation, n.output_padding,
                     n.groups, n.transposed, format_text(n.weights),
                     n.fill != 0 ? fmt::format(" else {}", n.fill) : "",
                     n.may_spread_error ? " inexact" : "");
}

}  // namespace

std::string to_string(const NodeKind& kind) {
  return std::visit(
      Overloaded{
          [](const node::Input& n) {
            return fmt::format("input {} {}{}", n.index, to_string(n.strides),
                               n.frozen ? " frozen" : "");
          },
          [](const node::Literal& n) { return "literal " + to_string(n.value); },
          [](const node::Index& n) { return "index " + to_string(n.value); },
          [](const node::Pointwise& n) { return std::string(op_info(n.op).name); },
          [](const node::Reindex& n) {
            const bool fills = !n.map.conditions.empty();
            return "reindex " + map_text(n.map) + (fills ? " else " + to_string(n.fill) : "");
          },
          [](const node::Concat& n) { return fmt::format("concat {}", n.axis); },
          [](const node::Reduce& n) {
            return fmt::format("reduce {} {}", op_info(n.op).name, n.axes);
          },
          [](const node::Scan& n) { return fmt::format("scan {} {}", op_info(n.op).name, n.axis); },
          [](const node::Scatter& n) {
            return fmt::format("scatter {} {}", n.combine ? op_info(*n.combine).name : "set",
                               map_text(n.map));
          },
          [](const node::ArgSort& n) {
            return fmt::format("arg_sort {} {}{}", n.axis, n.descending,
                               n.only_last ? " last" : "");
          },
          [](const node::Matmul& n) { return "matmul" + format_text(n.weights); },
          [](const node::GroupedMatmul& n) { return "grouped_matmul" + format_text(n.weights); },
          [](const node::QuantizedMatmul& n) {
            return fmt::format("quantized_matmul {}{}{}", n.bits, n.rounds_left ? " rounds" : "",
                               n.is_grouped ? " grouped" : "");
          },
          [](const node::Conv& n) { return "conv " + conv_text(n); },
          [](const node::ConvWeightGradient& n) {
            return "conv_weight_gradient " + conv_text(n.conv);
          },
          [](const node::EmbeddingBag&) { return std::string("embedding_bag"); },
          [](const node::Fft& n) { return std::string(n.inverse ? "fft inverse" : "fft"); },
          [](const node::Attention& n) { return attention_text("attention", n); },
          [](const node::AttentionGradient& n) { return attention_text("attention_gradient", n); },
          [](const node::Cond& n) {
            return "cond" + block_text("then", n.if_true) + block_text("else", n.if_false);
          },
          [](const node::While& n) {
            return "loop" + block_text("while", n.condition) + block_text("do", n.body);
          },
          [](const node::For& n) {
            return fmt::format("for {} {}{}", n.carried, n.scanned, n.reverse ? " reverse" : "") +
                   block_text("do", n.body);
          },
          [](const node::SideResult& n) { return fmt::format("side_result {}", n.index); },
          [](const node::Assert& n) {
            return fmt::format("assert {} {:?}", static_cast<int>(n.kind), n.message);
          },
          [](const node::HostCall& n) {
            std::string text = fmt::format("host_call {} {:?} {}", n.id, n.name, n.defines);
            for (const Strides& strides : n.strides) text += " " + to_string(strides);
            return text;
          },
          [](const node::HostResult& n) {
            return fmt::format("host_result {} {}", n.index, to_string(n.strides));
          },
      },
      kind);
}

std::string to_string(const TensorType& type) {
  return std::string(dtype_name(type.dtype)) + to_string(type.shape);
}

std::string to_string(const Node& node) {
  std::string text = to_string(node.type) + " " + to_string(node.kind);
  for (const NodeId input : node.inputs) text += fmt::format(" %{}", input);
  return text;
}

std::string symbols_text(std::span<const std::int64_t> hints, const LowerBounds& lower_bounds) {
  std::string text;
  for (std::size_t id = 0; id < hints.size(); ++id) {
    const auto least = lower_bounds.at(id);
    text += fmt::format("symbol s{} hint {}{}\n", id, hints[id],
                        least ? fmt::format(" least {}", *least) : "");
  }
  return text;
}

std::string to_string(const Graph& graph) {
  return symbols_text(graph.hints, graph.lower_bounds) + body_text(graph);
}

}  // namespace braze::graph
