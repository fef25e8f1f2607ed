#include "api/onnx_runtime/graphs.h"

#include <algorithm>
#include <array>
#include <map>
#include <ranges>
#include <set>

#include "capture/onnx/importer.h"
#include "support/log.h"

namespace braze::api {

using namespace capture;

namespace {

constexpr int kOldestOpset = 7;
constexpr std::size_t kSmallSubgraph = 32;
constexpr std::size_t kFewSelections = 4;

/// It points into the value, unless it `copies`.
OnnxTensor tensor_of(Ort::ConstValue value, bool copies) {
  const auto info = value.GetTensorTypeAndShapeInfo();
  OnnxTensor tensor{static_cast<OnnxType>(info.GetElementType()), info.GetShape(), {}, {}};
  if (bits_of(tensor.type) == 0 || info.GetElementCount() == 0) return tensor;
  tensor.bytes = {static_cast<const char*>(value.GetTensorRawData()), value.GetTensorSizeInBytes()};
  if (!copies) return tensor;
  const auto copy = std::make_shared<const std::string>(tensor.bytes);
  return {tensor.type, tensor.shape, *copy, copy};
}

template <class Given, class Kept = Given>
OnnxAttribute single(Ort::ConstOpAttr attribute) {
  Given value{};
  Ort::ThrowOnError(attribute.GetValue(value));
  return {Kept(value)};
}

template <class Given, class Kept = Given>
OnnxAttribute list(Ort::ConstOpAttr attribute) {
  std::vector<Given> values;
  Ort::ThrowOnError(attribute.GetValueArray(values));
  return {std::vector<Kept>(values.begin(), values.end())};
}

OnnxAttribute attribute_of(Ort::ConstOpAttr attribute) {
  const OrtOpAttrType type = attribute.GetType();
  if (type == ORT_OP_ATTR_INT) return single<std::int64_t>(attribute);
  if (type == ORT_OP_ATTR_FLOAT) return single<float, double>(attribute);
  if (type == ORT_OP_ATTR_STRING) return single<std::string>(attribute);
  if (type == ORT_OP_ATTR_INTS) return list<std::int64_t>(attribute);
  if (type == ORT_OP_ATTR_FLOATS) return list<float, double>(attribute);
  if (type == ORT_OP_ATTR_STRINGS) return list<std::string>(attribute);
  if (type != ORT_OP_ATTR_TENSOR) return {};
  Ort::Value value;
  Ort::ThrowOnError(attribute.GetTensorAttributeAsOrtValue(value));
  return {tensor_of(value.GetConst(), true)};
}

OnnxPort port_of(Ort::ConstValueInfo value) {
  OnnxPort port{value.GetName()};
  const OrtTypeInfo* known = nullptr;
  const Ort::Status status(Ort::GetApi().GetValueInfoTypeInfo(value, &known));
  const Ort::ConstTypeInfo type(known);
  if (!status.IsOK() || type.GetONNXType() != ONNX_TYPE_TENSOR) return port;
  const auto tensor = type.GetTensorTypeAndShapeInfo();
  port.type = static_cast<OnnxType>(tensor.GetElementType());
  if (!tensor.HasShape()) return port;
  auto& shape = port.shape.emplace();
  for (const std::int64_t size : tensor.GetShape()) shape.push_back({size, {}});
  return port;
}

void add_if_constant(Ort::ConstValueInfo value, bool copies, OnnxGraph& graph) {
  if (!value || !value.IsConstantInitializer() || graph.initializers.contains(value.GetName()))
    return;
  Ort::ConstValue tensor;
  Ort::ThrowOnError(value.GetInitializer(tensor));
  graph.initializers[value.GetName()] = tensor_of(tensor, copies);
}

std::vector<Ort::ConstValueInfo> all_inputs(Ort::ConstNode node) {
  std::vector<Ort::ConstValueInfo> inputs = node.GetInputs();
  std::ranges::copy(node.GetImplicitInputs(), std::back_inserter(inputs));
  return inputs;
}

void add_node(Ort::ConstNode given, bool copies, OnnxGraph& graph) {
  const std::string domain = given.GetDomain();
  const bool is_standard = domain.empty() || domain == "ai.onnx";
  OnnxNode node{given.GetName(),
                (is_standard ? "" : domain + ".") + given.GetOperatorType(),
                std::max(given.GetSinceVersion(), is_standard ? kOldestOpset : 1),
                {},
                {},
                {}};
  for (const Ort::ConstValueInfo& input : all_inputs(given)) add_if_constant(input, copies, graph);
  for (const Ort::ConstValueInfo& input : given.GetInputs())
    node.inputs.push_back(input ? input.GetName() : "");
  for (const Ort::ConstValueInfo& output : given.GetOutputs())
    node.outputs.push_back(output ? output.GetName() : "");
  for (const Ort::ConstOpAttr& attribute : given.GetAttributes())
    node.attributes[attribute.GetName()] = attribute_of(attribute);
  for (const auto& [name, subgraph] : given.GetSubgraphs()) {
    OnnxGraph inner;
    for (const Ort::ConstNode& each : subgraph.GetNodes()) add_node(each, copies, inner);
    for (const Ort::ConstValueInfo& input : subgraph.GetInputs())
      inner.inputs.push_back(port_of(input));
    for (const Ort::ConstValueInfo& output : subgraph.GetOutputs()) {
      add_if_constant(output, copies, inner);
      inner.outputs.push_back(port_of(output));
    }
    node.attributes[name] = {std::make_shared<const OnnxGraph>(std::move(inner))};
  }
  graph.nodes.push_back(std::move(node));
}

void add_ports(Ort::ConstNode node, OnnxGraph& graph) {
  for (const Ort::ConstValueInfo& input : all_inputs(node)) {
    if (input && !graph.initializers.contains(input.GetName()))
      graph.inputs.push_back(port_of(input));
  }
  for (const Ort::ConstValueInfo& output : node.GetOutputs()) {
    if (output) graph.outputs.push_back(port_of(output));
  }
}

bool is_claimed(Ort::ConstNode node) {
  if (!node.GetEpName().empty()) return false;
  OnnxModel alone;
  add_node(node, false, alone.graph);
  add_ports(node, alone.graph);
  return std::ranges::count(alone.graph.outputs, OnnxType::Undefined, &OnnxPort::type) == 0 &&
         takes_onnx_node(alone);
}

using Names = std::set<std::string>;

bool has_any(const Names& names, const std::vector<Ort::ConstValueInfo>& values) {
  return std::ranges::any_of(
      values, [&](Ort::ConstValueInfo value) { return value && names.contains(value.GetName()); });
}

void add_all(Names& names, const std::vector<Ort::ConstValueInfo>& values) {
  for (const Ort::ConstValueInfo& value : values) {
    if (value) names.insert(value.GetName());
  }
}

/// A detector may select once per class. Each set of empty results would need its own graph, and
/// there is little to gain after the last matmul. These are the values from such selections on.
Names post_processing(const std::vector<Ort::ConstNode>& nodes) {
  Names before_matmuls, selected;
  std::size_t selections = 0;
  for (const Ort::ConstNode& node : std::views::reverse(nodes)) {
    const std::string op = node.GetOperatorType();
    const auto is_in_op = [&](const char* word) { return op.find(word) != std::string::npos; };
    if (std::ranges::any_of(std::array{"Conv", "MatMul", "Gemm", "Attention"}, is_in_op) ||
        has_any(before_matmuls, node.GetOutputs())) {
      add_all(before_matmuls, all_inputs(node));
    } else if (op == "NonZero" || op == "Compress" || op == "NonMaxSuppression" || op == "Unique") {
      add_all(selected, node.GetOutputs());
      ++selections;
    }
  }
  if (selections <= kFewSelections) return {};
  for (const Ort::ConstNode& node : nodes) {
    if (has_any(selected, all_inputs(node))) add_all(selected, node.GetOutputs());
  }
  return selected;
}

}  // namespace

std::vector<std::vector<Ort::ConstNode>> claimed_groups(Ort::ConstGraph graph) {
  // ONNX Runtime offers a subgraph before the node that holds it. A small one gains only if that
  // node is compiled as a whole.
  if (graph.GetParentNode() && graph.GetNodes().size() < kSmallSubgraph) return {};
  const Names left = post_processing(graph.GetNodes());
  // Claimed nodes have even stages and the others odd ones, and none precedes what it reads.
  std::map<std::string, int> stages;
  std::map<int, std::vector<Ort::ConstNode>> groups;
  for (const Ort::ConstNode& node : graph.GetNodes()) {
    int stage = 0;
    for (const Ort::ConstValueInfo& input : all_inputs(node))
      stage = std::max(stage, input ? stages[input.GetName()] : 0);
    const bool claims = !has_any(left, node.GetOutputs()) && is_claimed(node);
    if ((stage % 2 == 0) != claims) ++stage;
    if (claims) groups[stage].push_back(node);
    if (!claims)
      log_info("compile", "ONNX Runtime keeps {} {:?}", node.GetOperatorType(), node.GetName());
    for (const Ort::ConstValueInfo& output : node.GetOutputs()) {
      if (output) stages[output.GetName()] = stage;
    }
  }
  std::vector<std::vector<Ort::ConstNode>> all;
  for (auto& [stage, nodes] : groups) all.push_back(std::move(nodes));
  return all;
}

OnnxModel model_of(Ort::ConstGraph graph, Ort::ConstNode fused) {
  OnnxModel model;
  for (const Ort::ConstNode& node : graph.GetNodes()) add_node(node, true, model.graph);
  add_ports(fused, model.graph);
  return model;
}

}  // namespace braze::api
