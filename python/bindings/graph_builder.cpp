#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <tuple>
#include <utility>

#include "capture/aten/importer.h"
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

/// A graph under construction, and which slots it meets Python in.
class GraphBuilder {
 public:
  GraphBuilder()
      : importer_(builder_, [this] { return nb::cast<capture::AtenTensor>(make_seed_()).value; }) {}
  GraphBuilder(const GraphBuilder&) = delete;
  GraphBuilder& operator=(const GraphBuilder&) = delete;

  void set_origin(std::string op, std::string name, std::string location, bool keeps_precision) {
    builder_.set_origin({std::move(op), std::move(name), std::move(location), keeps_precision});
  }

  /// The int that is in `slot` before the first step, or with `late`, after a new host call.
  Expr read_symbol(Slot slot, bool late, std::int64_t hint, std::optional<std::int64_t> least) {
    const Signature::Symbol symbol{slot, signature_.symbol_count++, least};
    Expr value = builder_.symbol(hint, least);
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
    return capture::AtenTensor::owning(builder_.input(layout.type, layout.strides, frozen),
                                       layout.strides, layout.offset);
  }

  /// Makes the tensor in `slot` the result of the last host call.
  capture::AtenTensor read_result(Slot slot, const capture::ResultInfo& layout) {
    ensure(!signature_.host_calls.empty() && !signature_.host_calls.back().result,
           "no host call is without its result");
    signature_.host_calls.back().result = slot;
    return capture::AtenTensor::owning(
        builder_.host_result(last_call_, 0, layout.type, layout.strides), layout.strides,
        layout.offset);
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
      call.arguments.push_back({slot, layout.offset});
      values.push_back(tensor.value);
      strides.push_back(layout.strides);
    }
    add_host_call(std::move(name), values, std::move(strides), std::move(call));
  }

  /// The op's results, or why it has no lowering.
  nb::object lower(std::string op, const nb::list& arguments,
                   std::vector<std::optional<capture::ResultInfo>> results,
                   const std::string& default_float, bool on_gpu, std::pair<bool, bool> release,
                   nb::handle make_seed) {
    make_seed_ = make_seed;
    const capture::AtenCall call{std::move(op),
                                 std::get<capture::Argument::List>(to_argument(arguments).value),
                                 std::move(results),
                                 parse_dtype(default_float).value(),
                                 on_gpu,
                                 {release.first, release.second}};
    std::optional<capture::AtenResults> lowered = importer_.lower(call);
    return lowered ? nb::cast(std::move(*lowered)) : nb::cast(importer_.refusal());
  }

  void output(Slot slot, const capture::AtenTensor& tensor, const capture::ResultInfo& layout) {
    signature_.outputs.push_back({slot, layout.offset});
    builder_.output(tensor.value, layout.strides);
  }

  void update(const capture::AtenTensor& input, const capture::AtenTensor& value) {
    const Value cast = builder_.cast(value.value, input.value.dtype());
    builder_.update(input.value, builder_.broadcast(cast, input.value.shape()));
  }

  /// Each of these two ends this builder's life.
  Graph finish() { return std::move(builder_).finish(); }
  CompiledGraph compile(nb::handle script, const Framework& framework, const Options& options) {
    Compiled compiled;
    {
      const nb::gil_scoped_release unlocked;
      compiled = api::compile(finish(), options, framework.memory());
    }
    return {std::move(compiled), std::move(signature_), Script(script), framework, options.profile};
  }

 private:
  void add_host_call(std::string name, const std::vector<Value>& arguments,
                     std::vector<Strides> strides, Signature::HostCall call) {
    node::HostCall node{
        static_cast<int>(signature_.host_calls.size()), std::move(name), std::move(strides), {}};
    if (call.defines) node.defines.push_back(call.defines->id);
    signature_.host_calls.push_back(std::move(call));
    last_call_ = builder_.host_call(std::move(node), arguments);
  }

  Builder builder_;
  capture::Importer importer_;
  Signature signature_;
  Value last_call_;
  nb::handle make_seed_;  ///< Valid during lower().
};

void bind_arguments(nb::module_& module) {
  const nb::class_<capture::AtenTensor> tensor(module, "Tensor");
  nb::class_<capture::ResultInfo>(module, "Layout")
      .def("__init__", [](capture::ResultInfo* self, const std::string& dtype, Shape shape,
                          Strides strides, Expr offset) {
        new (self) capture::ResultInfo{
            {parse_dtype(dtype).value(), std::move(shape)}, std::move(strides), std::move(offset)};
      });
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
      .def("output", &GraphBuilder::output)
      .def("update", &GraphBuilder::update)
      .def("finish", &GraphBuilder::finish)
      .def("compile", &GraphBuilder::compile);
}

}  // namespace braze::python
