#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <deque>
#include <tuple>
#include <utility>

#include "capture/aten/importer.h"
#include "capture/values/complex.h"
#include "graph/passes/passes.h"
#include "python/bindings/compiled_graph.h"

namespace braze::python {
namespace {

capture::Argument to_argument(nb::handle object) {
  if (object.is_none()) return {};
  if (nb::isinstance<capture::AtenTensor>(object)) return {nb::cast<capture::AtenTensor>(object)};
  if (PyBool_Check(object.ptr())) return {object.is(Py_True)};
  if (PyLong_Check(object.ptr())) {
    std::int64_t number = 0;
    return nb::try_cast(object, number) ? capture::Argument{Expr(number)}
                                        : capture::Argument{capture::OpaqueArgument{}};
  }
  if (PyFloat_Check(object.ptr())) return {nb::cast<double>(object)};
  if (PyComplex_Check(object.ptr()))
    return {
        std::complex(PyComplex_RealAsDouble(object.ptr()), PyComplex_ImagAsDouble(object.ptr()))};
  if (nb::isinstance<nb::list>(object)) {
    capture::Argument::List items;
    for (const nb::handle item : object) items.push_back(to_argument(item));
    return {std::move(items)};
  }
  if (nb::isinstance<capture::Argument>(object)) return nb::cast<capture::Argument>(object);
  if (nb::isinstance<Expr>(object)) return {nb::cast<Expr>(object)};
  if (nb::isinstance<nb::str>(object)) return {nb::cast<std::string>(object)};
  return {capture::OpaqueArgument{}};
}

// A complex tensor crosses to and from Python as a real one, with a last axis for its two parts.

capture::ResultInfo in_pairs(capture::ResultInfo layout) {
  if (!layout.is_complex) return layout;
  layout.type.shape.emplace_back(2);
  for (Expr& stride : layout.strides) stride *= 2;
  layout.strides.emplace_back(1);
  return {layout.type, layout.strides, 2 * layout.offset};
}

Value in_pairs(const capture::AtenTensor& tensor) {
  return tensor.imag ? capture::aten::to_pairs({tensor.value, *tensor.imag}) : tensor.value;
}

capture::AtenTensor from_pairs(Value value, const capture::ResultInfo& layout) {
  if (!layout.is_complex) return capture::AtenTensor::owning(value, layout.strides, layout.offset);
  const auto [real, imag] = capture::aten::from_pairs(value);
  capture::AtenTensor tensor = capture::AtenTensor::owning(real, layout.strides, layout.offset);
  tensor.imag = imag;
  return tensor;
}

/// A graph under construction, and which slots it meets Python in.
class GraphBuilder {
 public:
  using Operand = std::variant<capture::AtenTensor, Expr>;

  GraphBuilder() { begin_subgraph(); }
  GraphBuilder(const GraphBuilder&) = delete;
  GraphBuilder& operator=(const GraphBuilder&) = delete;

  void set_origin(std::string op, std::string name, std::string location, bool keeps_precision) {
    scope().builder.set_origin(
        {std::move(op), std::move(name), std::move(location), keeps_precision});
  }

  /// The int that is in `slot` before the first step, or with `late`, after a new host call.
  Expr read_symbol(Slot slot, bool late, std::int64_t hint, std::optional<std::int64_t> least) {
    const Signature::Symbol symbol{slot, signature_.symbol_count++, least};
    Expr value;
    for (Scope& each : scopes_) value = each.builder.symbol(hint, least);
    if (late) {
      add_host_call("read_size", {}, {}, {{}, std::nullopt, symbol});
    } else {
      signature_.symbols.push_back(symbol);
    }
    return value;
  }

  /// Like read_symbol. A late read empties its slot once the tensor is no longer needed.
  capture::AtenTensor read_tensor(Slot slot, bool late, const capture::ResultInfo& layout,
                                  bool frozen) {
    if (late) {
      add_host_call("read_tensor", {}, {}, {});
      return read_result(slot, layout);
    }
    signature_.inputs.push_back(slot);
    const capture::ResultInfo real = in_pairs(layout);
    return from_pairs(root().input(real.type, real.strides, frozen), layout);
  }

  /// Makes the tensor in `slot` the result of the last host call.
  capture::AtenTensor read_result(Slot slot, const capture::ResultInfo& layout) {
    ensure(!signature_.host_calls.empty() && !signature_.host_calls.back().result,
           "no host call is without its result");
    signature_.host_calls.back().result = slot;
    const capture::ResultInfo real = in_pairs(layout);
    return from_pairs(root().host_result(last_call_, 0, real.type, real.strides), layout);
  }

  /// A host call that first puts each tensor in its slot: a copy, or a view if it `borrows`.
  void call_python(
      std::string name,
      const std::vector<std::tuple<Slot, capture::AtenTensor, capture::ResultInfo>>& tensors,
      bool borrows) {
    Signature::HostCall call;
    call.borrows = borrows;
    std::vector<Value> values;
    std::vector<Strides> strides;
    for (const auto& [slot, tensor, layout] : tensors) {
      const capture::ResultInfo real = in_pairs(layout);
      call.arguments.push_back({slot, real.offset});
      values.push_back(in_pairs(tensor));
      strides.push_back(real.strides);
    }
    add_host_call(std::move(name), values, std::move(strides), std::move(call));
  }

  /// The op's results, or why it has no lowering.
  nb::object lower(std::string op, const nb::list& arguments,
                   std::vector<std::optional<capture::ResultInfo>> results,
                   const std::string& default_float, bool on_gpu,
                   std::tuple<bool, bool, int> release, nb::handle make_seed) {
    make_seed_ = make_seed;
    const capture::AtenCall call{std::move(op),
                                 std::get<capture::Argument::List>(to_argument(arguments).value),
                                 std::move(results),
                                 parse_dtype(default_float).value(),
                                 on_gpu,
                                 std::make_from_tuple<capture::ReleaseTraits>(release)};
    std::optional<capture::AtenResults> lowered = scope().importer.lower(call);
    return lowered ? nb::cast(std::move(*lowered)) : nb::cast(scope().importer.refusal());
  }

  void output(Slot slot, const capture::AtenTensor& tensor, const capture::ResultInfo& layout) {
    const capture::ResultInfo real = in_pairs(layout);
    signature_.outputs.push_back({slot, real.offset});
    root().output(in_pairs(tensor), real.strides);
  }

  void update(const capture::AtenTensor& input, const capture::AtenTensor& value) {
    const Value cast = root().cast(value.value, input.value.dtype());
    root().update(input.value, root().broadcast(cast, input.value.shape()));
  }

  /// Ops go into a new graph until end_subgraph(). It shares the symbols of the one around it.
  void begin_subgraph() {
    Builder& builder =
        scopes_.emplace_back([this] { return nb::cast<capture::AtenTensor>(make_seed_()).value; })
            .builder;
    const Graph& outer = root().graph();
    for (std::size_t k = 0; k < outer.hints.size(); ++k)
      builder.symbol(outer.hints[k], outer.lower_bounds[k]);
  }

  capture::AtenTensor subgraph_input(const capture::ResultInfo& layout) {
    return capture::AtenTensor::owning(scope().builder.input(layout.type, layout.strides),
                                       layout.strides, layout.offset);
  }

  /// A predicate's one output becomes a bool scalar.
  Graph end_subgraph(const std::vector<Operand>& outputs, bool is_predicate) {
    Builder& builder = scope().builder;
    for (const Operand& output : outputs) {
      const Value value =
          is_predicate ? as_flag(output) : std::get<capture::AtenTensor>(output).value;
      builder.output(value, row_major_strides(value.shape()));
    }
    Graph graph = eliminate_dead_code(std::move(builder).finish());
    scopes_.pop_back();
    return graph;
  }

  /// A Cond if there is a predicate, or else a While. `results` are as eager lays them out.
  std::vector<capture::AtenTensor> control_flow(const std::optional<Operand>& predicate,
                                                const Graph& first, const Graph& second,
                                                const std::vector<capture::AtenTensor>& operands,
                                                const std::vector<capture::ResultInfo>& results) {
    const Subgraph a = std::make_shared<const Graph>(first);
    const Subgraph b = std::make_shared<const Graph>(second);
    std::vector<Value> inputs;
    if (predicate) inputs.push_back(as_flag(*predicate));
    for (const capture::AtenTensor& operand : operands) inputs.push_back(operand.value);
    Builder& builder = scope().builder;
    std::vector<capture::AtenTensor> tensors;
    for (const Value value :
         builder.control_flow(predicate ? NodeKind(node::Cond{a, b}) : node::While{a, b}, inputs)) {
      const capture::ResultInfo& layout = results.at(tensors.size());
      tensors.push_back(capture::AtenTensor::owning(builder.broadcast(value, layout.type.shape),
                                                    layout.strides, layout.offset));
    }
    return tensors;
  }

  /// Each of these two ends this builder's life.
  Graph finish() { return std::move(root()).finish(); }
  CompiledGraph compile(nb::handle script, const Framework& framework, const Options& options) {
    Compiled compiled;
    {
      const nb::gil_scoped_release unlocked;
      compiled = api::compile(finish(), options, framework.memory());
    }
    return {std::move(compiled), std::move(signature_), Script(script), framework, options.profile};
  }

 private:
  struct Scope {
    explicit Scope(std::function<Value()> make_seed) : importer(builder, std::move(make_seed)) {}
    Builder builder;
    capture::Importer importer;
  };

  Builder& root() { return scopes_.front().builder; }
  Scope& scope() { return scopes_.back(); }

  Value as_flag(const Operand& operand) {
    Builder& builder = scope().builder;
    const auto* tensor = std::get_if<capture::AtenTensor>(&operand);
    return builder.cast(tensor != nullptr ? builder.reshape(tensor->value, {})
                                          : builder.index(std::get<Expr>(operand)),
                        DType::Bool);
  }

  void add_host_call(std::string name, const std::vector<Value>& arguments,
                     std::vector<Strides> strides, Signature::HostCall call) {
    node::HostCall node{
        static_cast<int>(signature_.host_calls.size()), std::move(name), std::move(strides), {}};
    if (call.defines) node.defines.push_back(call.defines->id);
    signature_.host_calls.push_back(std::move(call));
    last_call_ = root().host_call(std::move(node), arguments);
  }

  std::deque<Scope> scopes_;  ///< The graph, and then the subgraphs that are open.
  Signature signature_;
  Value last_call_;
  nb::handle make_seed_;  ///< Valid during lower().
};

void bind_arguments(nb::module_& module) {
  const nb::class_<capture::AtenTensor> tensor(module, "Tensor");
  nb::class_<capture::ResultInfo>(module, "Layout")
      .def(
          "__init__",
          [](capture::ResultInfo* self, const std::string& dtype, Shape shape, Strides strides,
             Expr offset, bool is_complex) {
            new (self) capture::ResultInfo{{parse_dtype(dtype).value(), std::move(shape)},
                                           std::move(strides),
                                           std::move(offset),
                                           is_complex};
          },
          nb::arg("dtype"), nb::arg("shape"), nb::arg("strides"), nb::arg("offset"),
          nb::arg("is_complex") = false);
  nb::class_<capture::Argument>(module, "Argument")
      .def_static("ignored", [] { return capture::Argument{capture::IgnoredArgument{}}; })
      .def_static(
          "dtype",
          [](const std::string& name) { return capture::Argument{parse_dtype(name).value()}; })
      .def_static("runtime_float", [](const capture::AtenTensor& scalar) {
        return capture::Argument{capture::RuntimeFloat{scalar.value}};
      });
}

}  // namespace

void bind_graph_builder(nb::module_& module) {
  bind_arguments(module);
  const nb::class_<Graph> graph(module, "Graph");
  nb::class_<GraphBuilder>(module, "GraphBuilder")
      .def(nb::init<>())
      .def("set_origin", &GraphBuilder::set_origin)
      .def("read_symbol", &GraphBuilder::read_symbol, nb::arg("slot"), nb::arg("late"),
           nb::arg("hint"), nb::arg("least").none())
      .def("read_tensor", &GraphBuilder::read_tensor)
      .def("read_result", &GraphBuilder::read_result)
      .def("call_python", &GraphBuilder::call_python)
      .def("lower", &GraphBuilder::lower)
      .def("begin_subgraph", &GraphBuilder::begin_subgraph)
      .def("subgraph_input", &GraphBuilder::subgraph_input)
      .def("end_subgraph", &GraphBuilder::end_subgraph)
      .def("control_flow", &GraphBuilder::control_flow, nb::arg("predicate").none(),
           nb::arg("first"), nb::arg("second"), nb::arg("operands"), nb::arg("results"))
      .def("output", &GraphBuilder::output)
      .def("update", &GraphBuilder::update)
      .def("finish", &GraphBuilder::finish)
      .def("compile", &GraphBuilder::compile);
}

}  // namespace braze::python
