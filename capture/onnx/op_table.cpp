#include "capture/onnx/op_table.h"

#include <fmt/ranges.h>

#include <sstream>

#include "support/text.h"

namespace braze::capture {
namespace onnx {
namespace {

constexpr int kOldestOpset = 7;
/// A later one may give an op another meaning.
constexpr int kNewestOpset = 29;
constexpr std::size_t kNodesShown = 5;

const std::map<std::string, Lowering>& table() {
  static const auto ops = [] {
    std::map<std::string, Lowering> all;
    for (const auto family :
         {activation_ops, attention_ops,         control_flow_ops, convolution_ops, creation_ops,
          einsum_ops,     fourier_ops,           indexing_ops,     matmul_ops,      norm_ops,
          pointwise_ops,  pooling_ops,           quantization_ops, recurrent_ops,   reduction_ops,
          resizing_ops,   runtime_attention_ops, sampling_ops,     selection_ops,   sequence_ops,
          view_ops}) {
      for (const Lowering& lowering : family()) {
        std::istringstream names{std::string(lowering.ops)};
        for (std::string name; names >> name;) {
          if (name[0] == '.') name.insert(0, "com.microsoft");
          ensure(all.emplace(name, lowering).second, "{} has two lowerings", name);
        }
      }
    }
    return all;
  }();
  return ops;
}

const std::string& label_of(const OnnxNode& node) {
  return node.name.empty() && !node.outputs.empty() ? node.outputs[0] : node.name;
}

/// The nodes of each op that braze lacks.
using Missing = std::map<std::string, std::vector<std::string>>;

void find_missing(const OnnxModel& model, const OnnxGraph& graph, Missing& missing) {
  for (const OnnxNode& node : graph.nodes) {
    if (!model.functions.contains(node.op) && find_lowering(node) == nullptr &&
        (model.standard == nullptr || !model.standard->has_function(node))) {
      const std::string opset =
          table().contains(node.op) ? fmt::format(" of opset {}", node.opset) : "";
      missing[printable(node.op) + opset].push_back(label_of(node));
    }
    for (const auto& [name, attribute] : node.attributes) {
      if (const auto* inner = std::get_if<std::shared_ptr<const OnnxGraph>>(&attribute.value))
        find_missing(model, **inner, missing);
    }
  }
}

}  // namespace

const Lowering* find_lowering(const OnnxNode& node) {
  const auto found = table().find(node.op);
  const bool is_standard = node.op.find('.') == std::string::npos;
  const bool is_known =
      is_standard ? node.opset >= kOldestOpset && node.opset <= kNewestOpset : node.opset <= 1;
  return found != table().end() && is_known ? &found->second : nullptr;
}

std::string describe(const OnnxNode& node) {
  return fmt::format("{} {:?}", printable(node.op), label_of(node));
}

}  // namespace onnx

std::optional<DType> dtype_of(OnnxType type) {
  using enum DType;
  constexpr std::array<std::optional<DType>, 17> kDtypes = {
      {{}, F32, U8, I8, U16, I16, I32, I64, {}, Bool, F16, F64, U32, U64, {}, {}, BF16}};
  const auto code = static_cast<std::size_t>(type);
  return code < kDtypes.size() ? kDtypes[code] : std::nullopt;
}

void check_onnx_support(const OnnxModel& model) {
  onnx::Missing missing;
  onnx::find_missing(model, model.graph, missing);
  for (const auto& [name, function] : model.functions)
    onnx::find_missing(model, function.body, missing);
  std::string list;
  for (const auto& [op, nodes] : missing) {
    const std::size_t shown = std::min(nodes.size(), onnx::kNodesShown);
    list += fmt::format("\n  {}, in {:?}", op, fmt::join(std::span(nodes).first(shown), ", "));
    if (shown < nodes.size()) list += fmt::format(" and {} more", nodes.size() - shown);
  }
  if (!list.empty()) fail(ErrorKind::Unsupported, "braze lacks these of its ops:{}", list);
  for (const auto* ports : {&model.graph.inputs, &model.graph.outputs}) {
    for (const OnnxPort& port : *ports) {
      const bool is_open = ports == &model.graph.outputs && port.type == OnnxType::Undefined;
      if (!dtype_of(port.type) && !is_open)
        fail(ErrorKind::Unsupported, "{:?} is no tensor of a dtype that braze has", port.name);
    }
  }
}

std::vector<std::string> lowered_onnx_ops() {
  std::vector<std::string> names;
  for (const auto& [name, lowering] : onnx::table()) names.push_back(name);
  return names;
}

}  // namespace braze::capture
