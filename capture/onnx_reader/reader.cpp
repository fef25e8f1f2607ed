#include <google/protobuf/arena.h>
#include <onnx/defs/schema.h>

#include <climits>

#include "capture/onnx_reader/node_order.h"
#include "capture/onnx_reader/tensor_reader.h"
#include "support/error.h"

namespace braze::capture {
namespace {

using namespace ::onnx;
using google::protobuf::Arena;
template <class Message>
using List = google::protobuf::RepeatedPtrField<Message>;

constexpr int kOldestOpset = 7;
/// What a file's messages may take, besides the bytes of its tensors.
constexpr std::size_t kMostMessageBytes = std::size_t{1} << 30;

std::string plain(const std::string& domain) { return domain == "ai.onnx" ? "" : domain; }

std::string op_name(const std::string& domain, const std::string& op, const std::string& overload) {
  return (plain(domain).empty() ? op : domain + "." + op) +
         (overload.empty() ? "" : ":" + overload);
}

OnnxPort port_of(const ValueInfoProto& proto) {
  const TypeProto::Tensor& type = proto.type().tensor_type();
  OnnxPort port{proto.name(), static_cast<OnnxType>(type.elem_type())};
  if (!type.has_shape()) return port;
  auto& shape = port.shape.emplace();
  for (const auto& extent : type.shape().dim())
    shape.push_back({extent.has_dim_value() ? extent.dim_value() : -1, extent.dim_param()});
  return port;
}

TypeProto type_of(const OnnxPort& port) {
  TypeProto proto;
  if (!port.shape) return proto;
  proto.mutable_tensor_type()->set_elem_type(static_cast<int>(port.type));
  TensorShapeProto& shape = *proto.mutable_tensor_type()->mutable_shape();
  for (const OnnxPort::Extent& extent : *port.shape) {
    auto& dim = *shape.add_dim();
    if (extent.size >= 0) dim.set_dim_value(extent.size);
  }
  return proto;
}

/// Turns the messages of one model or function into the importer's structs.
class Converter {
 public:
  Converter(const std::shared_ptr<const void>& owner, const std::filesystem::path& file)
      : owner_(owner), tensors_(owner, file) {}

  void use_opset(const std::string& domain, std::int64_t version) {
    opsets_[plain(domain)] = static_cast<int>(std::clamp<std::int64_t>(version, 0, INT_MAX));
  }
  void use_opsets(const List<OperatorSetIdProto>& opsets) {
    for (const auto& opset : opsets) use_opset(opset.domain(), opset.version());
  }

  OnnxGraph graph(const GraphProto& proto) {
    if (proto.sparse_initializer_size() > 0) fail(ErrorKind::Unsupported, "it has sparse tensors");
    OnnxGraph graph;
    for (const TensorProto& tensor : proto.initializer())
      graph.initializers[tensor.name()] = tensors_.read(tensor);
    for (const ValueInfoProto& input : proto.input()) {
      if (!graph.initializers.contains(input.name())) graph.inputs.push_back(port_of(input));
    }
    for (const ValueInfoProto& output : proto.output()) graph.outputs.push_back(port_of(output));
    add_nodes(proto.node(), graph);
    return graph;
  }

  OnnxFunction function(const FunctionProto& proto) {
    use_opsets(proto.opset_import());
    OnnxFunction function{{}, attributes(proto.attribute_proto())};
    for (const std::string& name : proto.input()) function.body.inputs.push_back({name});
    for (const std::string& name : proto.output()) function.body.outputs.push_back({name});
    add_nodes(proto.node(), function.body);
    return function;
  }

 private:
  void add_nodes(const List<NodeProto>& nodes, OnnxGraph& graph) {
    for (const NodeProto& node : nodes) {
      graph.nodes.push_back({node.name(),
                             op_name(node.domain(), node.op_type(), node.overload()),
                             opset_of(node),
                             {node.input().begin(), node.input().end()},
                             {node.output().begin(), node.output().end()},
                             attributes(node.attribute())});
    }
    sort_nodes(graph);
  }

  /// An old op that has never changed counts as one of the oldest opset that braze takes.
  int opset_of(const NodeProto& node) {
    const int opset = opsets_[plain(node.domain())];
    if (opset >= kOldestOpset || !plain(node.domain()).empty()) return opset;
    const OpSchema* schema = OpSchemaRegistry::Schema(node.op_type(), kOldestOpset);
    return schema != nullptr && schema->SinceVersion() <= opset ? kOldestOpset : opset;
  }

  OnnxAttributes attributes(const List<AttributeProto>& protos) {
    OnnxAttributes all;
    for (const AttributeProto& proto : protos)
      all[proto.name()] = {value_of(proto), {owner_, &proto}};
    return all;
  }

  decltype(OnnxAttribute::value) value_of(const AttributeProto& proto) {
    if (!proto.ref_attr_name().empty()) return OnnxAttribute::Reference{proto.ref_attr_name()};
    switch (proto.type()) {
      case AttributeProto::INT:
        return proto.i();
      case AttributeProto::FLOAT:
        return double{proto.f()};
      case AttributeProto::STRING:
        return proto.s();
      case AttributeProto::INTS:
        return std::vector<std::int64_t>(proto.ints().begin(), proto.ints().end());
      case AttributeProto::FLOATS:
        return std::vector<double>(proto.floats().begin(), proto.floats().end());
      case AttributeProto::STRINGS:
        return std::vector<std::string>(proto.strings().begin(), proto.strings().end());
      case AttributeProto::TENSOR:
        return tensors_.read(proto.t());
      case AttributeProto::GRAPH:
        return std::make_shared<const OnnxGraph>(graph(proto.g()));
      default:
        return {};
    }
  }

  std::shared_ptr<const void> owner_;
  TensorReader tensors_;
  std::map<std::string, int> opsets_;
};

/// Two bytes of a file can ask for a message of hundreds, so its arena has a limit.
thread_local std::size_t arena_allowance = 0;

void* allocate_block(std::size_t bytes) {
  demand(bytes <= arena_allowance, "its graph would take too much memory");
  arena_allowance -= bytes;
  return ::operator new(bytes);
}

std::shared_ptr<const ModelProto> parse(std::string_view bytes) {
  demand(bytes.size() <= INT_MAX, "it is over 2 GiB, which ONNX allows only with external data");
  arena_allowance = kMostMessageBytes + 4 * bytes.size();
  google::protobuf::ArenaOptions options;
  options.block_alloc = allocate_block;
  options.block_dealloc = [](void* block, std::size_t /*bytes*/) { ::operator delete(block); };
  const auto arena = std::make_shared<Arena>(options);
  auto* model = Arena::Create<ModelProto>(arena.get());
  demand(model->ParseFromString(bytes), "it is cut short or damaged, or no ONNX model");
  demand(model->has_graph() && model->opset_import_size() > 0,
         "it has no graph or no opset, so it is cut short or no ONNX model");
  return {arena, model};
}

std::optional<int> newest_opset(const std::string& domain) {
  const auto& known = OpSchemaRegistry::DomainToVersionRange::Instance().Map();
  return known.contains(domain) ? std::optional(known.at(domain).second) : std::nullopt;
}

/// Null if the op may have changed in an opset that the library does not know.
const OpSchema* schema_of(const OnnxNode& node) {
  const std::size_t dot = node.op.rfind('.');
  const std::string domain = dot == std::string::npos ? "" : node.op.substr(0, dot);
  if (node.opset > newest_opset(domain).value_or(0)) return nullptr;
  return OpSchemaRegistry::Schema(node.op.substr(dot + 1), node.opset, domain);
}

class Reader final : public OnnxReader {
 public:
  [[nodiscard]] OnnxModel read(std::string_view bytes,
                               const std::filesystem::path& file) const override {
    const std::shared_ptr<const ModelProto> proto = parse(bytes);
    Converter converter(proto, file);
    converter.use_opsets(proto->opset_import());
    OnnxModel model{converter.graph(proto->graph()), {}, this};
    for (const FunctionProto& each : proto->functions()) {
      model.functions[op_name(each.domain(), each.name(), each.overload())] =
          converter.function(each);
    }
    return model;
  }

  [[nodiscard]] bool has_function(const OnnxNode& node) const override {
    const OpSchema* schema = schema_of(node);
    return schema != nullptr && (schema->HasFunction() || schema->HasContextDependentFunction());
  }

  [[nodiscard]] OnnxFunction function(const OnnxNode& node,
                                      std::span<const OnnxPort> inputs) const override {
    const OpSchema& schema = *schema_of(node);
    NodeProto call;
    call.set_op_type(schema.Name());
    for (const std::string& name : node.inputs) call.add_input(name);
    for (const std::string& name : node.outputs) call.add_output(name);
    for (const auto& [name, attribute] : node.attributes) {
      AttributeProto& copy = *call.add_attribute();
      copy = *static_cast<const AttributeProto*>(attribute.source.get());
      copy.set_name(name);
    }
    std::vector<TypeProto> types;
    for (const OnnxPort& input : inputs) types.push_back(type_of(input));

    const auto body = std::make_shared<FunctionProto>();
    try {
      schema.Verify(call);
      if (schema.HasFunction()) {
        *body = *schema.GetFunction();
      } else if (!schema.BuildContextDependentFunction(FunctionBodyBuildContextImpl(call, types),
                                                       *body)) {
        throw std::invalid_argument("the standard does not define it for these inputs");
      }
    } catch (const std::exception& error) {
      fail(ErrorKind::InvalidArgument, "{}", error.what());
    }
    for (const auto& [name, attribute] : schema.attributes()) {
      if (attribute.default_value.has_type())
        *body->add_attribute_proto() = attribute.default_value;
    }
    Converter converter(body, {});
    converter.use_opset("", newest_opset("").value());  // Unless the body names one.
    return converter.function(*body);
  }
};

}  // namespace

const OnnxReader* braze_onnx_reader() {
  static const Reader reader;
  return &reader;
}

}  // namespace braze::capture
