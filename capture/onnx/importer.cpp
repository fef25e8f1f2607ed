#include "capture/onnx/importer.h"

#include <algorithm>
#include <unordered_map>

#include "capture/onnx/op_table.h"
#include "support/log.h"
#include "support/overloaded.h"

namespace braze::capture {
namespace onnx {
namespace {

constexpr int kDeepestNesting = 32;
constexpr std::int64_t kWorkPerNode = 32;
constexpr std::int64_t kMostFolded = 16;

/// The names of one graph, subgraph or call of a function.
class Frame {
 public:
  Frame(const OnnxGraph& graph, Scope& scope, Frame* outer, const OnnxAttributes* arguments)
      : graph_(graph), scope_(scope), outer_(outer), arguments_(arguments) {
    if (import_.depth == kDeepestNesting)
      fail(ErrorKind::OutOfMemory, "its subgraphs or functions nest over {} deep", kDeepestNesting);
    ++import_.depth;
  }
  ~Frame() { --import_.depth; }
  Frame(const Frame&) = delete;
  Frame& operator=(const Frame&) = delete;

  Items run(const Items& inputs) {
    demand(inputs.size() == graph_.inputs.size(), "a subgraph takes {} inputs, not {}",
           graph_.inputs.size(), inputs.size());
    import_.spend(kWorkPerNode + std::ssize(inputs) + std::ssize(graph_.outputs));
    for (std::size_t k = 0; k < inputs.size(); ++k) items_[graph_.inputs[k].name] = inputs[k];
    for (const OnnxNode& node : graph_.nodes) {
      try {
        add(node);
      } catch (const Error& error) {
        // The builder's own checks catch what a lowering has let through.
        fail(error.kind() == ErrorKind::Internal ? ErrorKind::InvalidArgument : error.kind(),
             "{}: {}", describe(node), error.what());
      }
    }
    Items outputs;
    for (const OnnxPort& output : graph_.outputs) outputs.push_back(adopted(find(output.name)));
    return outputs;
  }

 private:
  Item find(const std::string& name) {
    if (name.empty()) return {};
    if (const auto found = items_.find(name); found != items_.end()) return found->second;
    const auto tensor = graph_.initializers.find(name);
    if (tensor == graph_.initializers.end()) {
      demand(outer_ != nullptr, "nothing gives {:?}", name);
      return outer_->find(name);
    }
    Item& weight = items_[name] = import_.weight(tensor->second);
    weight.has_4_bits = bits_of(tensor->second.type) == 4;
    return weight;
  }

  Item adopted(Item item) {
    import_.spend(1);
    if (item.value.builder != nullptr) item.value = scope_.adopt(item.value);
    for (Item& each : item.sequence) each = adopted(each);
    return item;
  }

  void add(const OnnxNode& given) {
    const std::size_t nodes_before = scope_.builder.graph().nodes.size();
    import_.spend(kWorkPerNode + std::ssize(given.inputs) + std::ssize(given.outputs));
    const OnnxNode node = resolved(given);
    const auto& keeps_precision = import_.request.keeps_precision;
    scope_.builder.set_origin({node.op, node.name, "", keeps_precision && keeps_precision(node)});
    Items inputs;
    for (const std::string& name : node.inputs) inputs.push_back(adopted(find(name)));
    const Items results = lower(node, std::move(inputs));
    for (std::size_t k = 0; k < node.outputs.size(); ++k) {
      if (node.outputs[k].empty()) continue;
      if (k >= results.size() || !results[k].exists())
        refuse(fmt::format("it has an output at position {}", k));
      items_[node.outputs[k]] = settled(results[k]);
    }
    import_.spend(static_cast<std::int64_t>(scope_.builder.graph().nodes.size() - nodes_before));
  }

  /// With the attributes that its function was called with.
  [[nodiscard]] OnnxNode resolved(OnnxNode node) const {
    for (auto each = node.attributes.begin(); each != node.attributes.end();) {
      const auto* reference = std::get_if<OnnxAttribute::Reference>(&each->second.value);
      if (reference == nullptr) {
        ++each;
      } else if (arguments_ != nullptr && arguments_->contains(reference->name)) {
        each++->second = arguments_->at(reference->name);
      } else {
        each = node.attributes.erase(each);
      }
    }
    return node;
  }

  Items lower(const OnnxNode& node, Items inputs) {
    const OnnxModel& model = import_.model;
    if (const auto own = model.functions.find(node.op); own != model.functions.end())
      return call_function(own->second, node, std::move(inputs));
    if (const Lowering* lowering = find_lowering(node))
      return call_lowering(*lowering, node, std::move(inputs));
    refuse_if(model.standard == nullptr || !model.standard->has_function(node), "braze lacks it");
    std::vector<OnnxPort> ports;
    std::ranges::transform(inputs, std::back_inserter(ports), port_of);
    OnnxFunction function = model.standard->function(node, ports);
    // Its body has only the outputs that the node asks for.
    function.body.outputs.resize(node.outputs.size());
    for (std::size_t k = 0; k < node.outputs.size(); ++k) {
      if (node.outputs[k].empty()) function.body.outputs[k] = {};
    }
    return call_function(function, node, std::move(inputs));
  }

  Items call_function(const OnnxFunction& function, const OnnxNode& node, Items inputs) {
    OnnxAttributes arguments = node.attributes;
    for (const auto& [name, value] : function.defaults) {
      if (!std::holds_alternative<OnnxAttribute::Reference>(value.value))
        arguments.emplace(name, value);
    }
    inputs.resize(std::max(inputs.size(), function.body.inputs.size()));
    return Frame(function.body, scope_, nullptr, &arguments).run(inputs);
  }

  Items call_lowering(const Lowering& lowering, const OnnxNode& node, Items inputs) {
    Call call(scope_, node, std::move(inputs),
              [&](const OnnxGraph& graph, Scope& scope, const Items& given) {
                return Frame(graph, scope, this, arguments_).run(given);
              });
    const auto with_dtypes = [&](const Values& values) {
      Items items;
      for (const Value x : values) {
        const bool narrows = x.builder != nullptr && x.dtype() == compute_dtype(call.float_dtype());
        items.push_back(narrows ? Item(x, call.float_dtype()) : (x.builder ? Item(x) : Item()));
      }
      return items;
    };
    Items results =
        std::visit(Overloaded{[&](Value (*one)(Call&)) { return with_dtypes({one(call)}); },
                              [&](Values (*many)(Call&)) { return with_dtypes(many(call)); },
                              [&](Items (*typed)(Call&)) { return typed(call); }},
                   lowering.lower);
    call.refuse_unread();
    return results;
  }

  static OnnxPort port_of(const Item& item) {
    OnnxPort port;
    if (item.value.builder == nullptr) return port;
    while (dtype_of(port.type) != item.dtype)
      port.type = static_cast<OnnxType>(static_cast<int>(port.type) + 1);
    auto& shape = port.shape.emplace();
    for (const Expr& extent : item.value.shape())
      shape.push_back({extent.as_constant().value_or(-1), {}});
    return port;
  }

  /// Each extent is then the constant 0 or else positive, and what has one known value is that.
  Item settled(Item item) {
    for (Item& each : item.sequence) each = settled(each);
    if (item.is_sequence) return item;
    Value& x = item.value = scope_.adopt(item.value);
    Sizes& sizes = import_.sizes;
    Shape shape = x.shape();
    refuse_if(x.rank() > kMostOnnxAxes, "its result has too many axes");
    std::int64_t elements = 1;
    for (Expr& extent : shape) {
      if (!sizes.is_at_most(1, checked_length(extent))) extent = sizes.fixed(extent);
      const std::int64_t size = sizes.hint(extent);
      if (size < 0 || size > kMostOnnxElements / elements)
        fail(ErrorKind::InvalidArgument, "its result would be {}", sizes.describe(x.shape()));
      elements *= std::max<std::int64_t>(size, 1);
    }
    if (shape != x.shape()) x = constant(x, 0.0, shape);
    if (scope_.is_whole_graph()) import_.check_memory(x);
    const Elements* known = is_small(x, kMostFolded) ? scope_.known(x) : nullptr;
    if (known == nullptr || known->empty() ||
        std::ranges::count(*known, known->front()) != std::ssize(*known))
      return item;
    const Element only = known->front();
    if (const auto scalar = scalar_of(only)) {
      // Zeros of either sign compare equal.
      if (!is_float(x.dtype()) || to_double(*scalar) != 0) x = constant(x, *scalar, shape);
    } else if (x.dtype() == DType::I64) {
      x = scope_.builder.index(std::get<Fraction>(only).numerator, shape);
    }
    return item;
  }

  const OnnxGraph& graph_;
  Scope& scope_;
  Import& import_ = scope_.import;
  Frame* outer_;
  const OnnxAttributes* arguments_;
  std::unordered_map<std::string, Item> items_;
};

Items declare_arguments(Import& import) {
  std::map<std::string, Expr> symbols;
  std::vector<Shape> shapes;
  for (const auto& extents : import.request.shapes) {
    Shape& shape = shapes.emplace_back();
    for (const auto& [size, name] : extents) {
      if (!name.empty() && !symbols.contains(name))
        symbols[name] = import.sizes.declare(size, 1, name);
      shape.push_back(name.empty() ? Expr(size) : symbols[name]);
    }
    refuse_if(shape.size() > kMostOnnxAxes, "an input has too many axes");
  }
  import.sizes.given_symbols = static_cast<int>(symbols.size());
  Items arguments;
  for (const OnnxPort& port : import.model.graph.inputs)
    arguments.emplace_back(import.argument(port, shapes.at(arguments.size())));
  return arguments;
}

ClosedGraph import_once(const OnnxModel& model, const OnnxRequest& request, std::int64_t& work) {
  Import import(model, request, work);
  Scope scope(import);
  const Items arguments = declare_arguments(import);
  Values results;
  for (const Item& item : Frame(model.graph, scope, nullptr, nullptr).run(arguments)) {
    const OnnxPort& port = model.graph.outputs[results.size()];
    if (item.is_sequence) fail(ErrorKind::Unsupported, "output {:?} is a sequence", port.name);
    results.push_back(item.exact());
    demand(dtype_of(port.type).value_or(item.dtype) == item.dtype,
           "output {:?} is {}, which is not what the file declares", port.name,
           dtype_name(item.dtype));
  }
  return import.closed(results);
}

}  // namespace
}  // namespace onnx

ClosedGraph import_onnx(const OnnxModel& model, OnnxRequest request) {
  for (std::int64_t work = 0;;) {
    try {
      return onnx::import_once(model, request, work);
    } catch (const onnx::Equality& equality) {
      for (auto& shape : request.shapes) {
        for (OnnxRequest::Extent& extent : shape) {
          if (extent.symbol == equality.symbol) extent.symbol = equality.other;
        }
      }
    }
  }
}

std::vector<std::int64_t> probe_with_ones(const ClosedGraph& closed) {
  const Graph& graph = closed.graph;
  const std::int64_t count = graph[graph.outputs[0].value].type.shape[0].constant_term() / 2;
  std::vector<std::int64_t> halves(count, 0);
  halves.resize(2 * count, 1);
  return halves;
}

bool takes_onnx_node(const OnnxModel& alone) {
  constexpr std::int64_t kAnySize = 2;
  OnnxRequest request;
  for (const OnnxPort& port : alone.graph.inputs) {
    auto& shape = request.shapes.emplace_back();
    for (const OnnxPort::Extent& extent : port.shape.value_or(std::vector<OnnxPort::Extent>(2)))
      shape.push_back({extent.size < 0 ? kAnySize : extent.size});
  }
  // A loop whose shapes follow its data would be unrolled, which has limits.
  const bool is_plain =
      std::ranges::none_of(alone.graph.nodes.at(0).attributes, [](const auto& entry) {
        return std::holds_alternative<std::shared_ptr<const OnnxGraph>>(entry.second.value);
      });
  if (is_plain) request.probe = probe_with_ones;
  try {
    check_onnx_support(alone);
    import_onnx(alone, request);
  } catch (const Error& error) {
    log_debug("compile", "{}", error.what());
    // Any other fault may be that of the sizes that have been made up here.
    return is_plain && error.kind() != ErrorKind::Unsupported;
  }
  return true;
}

}  // namespace braze::capture
