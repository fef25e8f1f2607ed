#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include "api/models/exporting.h"
#include "api/models/loaded_model.h"
#include "api/models/native_caller.h"
#include "api/models/onnx_file.h"
#include "python/bindings/python_host.h"

namespace braze::python {
namespace {

/// One call of a loaded model.
class PythonCaller final : public PythonHost<Caller> {
 public:
  PythonCaller(const Framework& framework, nb::handle draw_seed)
      : PythonHost(framework), draw_seed_(draw_seed) {}

  std::vector<nb::object> run(const LoadedModel& model, const nb::tuple& arguments) && {
    std::vector<DLTensor> views;
    views.reserve(arguments.size());
    for (nb::handle argument : arguments) {
      if (!framework_.is_plain(argument)) {
        throw nb::type_error(fmt::format("input {} is of type {}, but must be a plain tensor",
                                         views.size(), nb::type_name(argument.type()).c_str())
                                 .c_str());
      }
      if (framework_.is_lazy(argument)) {
        demand(!model.changes(static_cast<int>(views.size())),
               "input {} is changed by the call, so it may not be a negated view", views.size());
        argument = keepers_.emplace_back(argument.attr("clone")());
      }
      views.push_back(keep(framework_.borrow(argument)));
    }
    results_.resize(model.outputs.size());
    model.run(*this, views, framework_.thread_count());
    return std::move(results_);
  }

  std::int64_t draw_seed() override {
    const nb::gil_scoped_acquire gil;
    return nb::cast<std::int64_t>(draw_seed_());
  }
  void* allocate_output(int index, const Layout& layout) override {
    const nb::gil_scoped_acquire gil;
    return data_of(framework_.borrow(results_[index] = framework_.allocate(layout, 0)).tensor);
  }

 private:
  nb::handle draw_seed_;
  std::vector<nb::object> results_;
};

/// The same with NumPy's arrays, which needs no PyTorch.
class ArrayCaller final : public NativeCaller {
 public:
  nb::list run(const LoadedModel& model,
               const std::vector<nb::ndarray<nb::ro, nb::device::cpu>>& arrays) && {
    std::vector<DLTensor> views;
    for (const auto& array : arrays) {
      demand(std::ssize(views) >= std::ssize(model.inputs) ||
                 !model.changes(static_cast<int>(views.size())),
             "input {} is changed by the call, so it must be a tensor of PyTorch's", views.size());
      const nb::dlpack::dtype dtype = array.dtype();
      views.push_back({const_cast<void*>(array.data()),
                       {kDLCPU, 0},
                       static_cast<int>(array.ndim()),
                       {dtype.code, dtype.bits, dtype.lanes},
                       const_cast<std::int64_t*>(array.shape_ptr()),
                       const_cast<std::int64_t*>(array.stride_ptr()),
                       0});
    }
    {
      const nb::gil_scoped_release unlocked;
      model.run(*this, views, thread_count());
    }
    nb::list results;
    for (const Tensor& result : take_results(true)) {
      demand(result.dtype() != DType::BF16,
             "NumPy has no bfloat16, so call the model with tensors");
      const nb::capsule owner(new Tensor(result),
                              [](void* held) noexcept { delete static_cast<Tensor*>(held); });
      const std::vector<std::size_t> shape(result.shape().begin(), result.shape().end());
      const auto [code, bits, lanes] = result.view().dtype;
      results.append(nb::ndarray<nb::numpy>(usable_address(result.data()), shape.size(),
                                            shape.data(), owner, nullptr, {code, bits, lanes}));
    }
    return results;
  }

  void check_interrupt() override {
    const nb::gil_scoped_acquire gil;
    if (PyErr_CheckSignals() != 0) nb::raise_python_error();
  }
};

/// A name in a file need not be valid UTF-8.
nb::list names_of(const std::vector<Port>& ports) {
  nb::list names;
  for (const Port& port : ports) names.append(nb::bytes(port.name.data(), port.name.size()));
  return names;
}

/// A graph, its weights, among which None stands for a seed, and its guards.
using TracedGraph = std::tuple<Graph, nb::list, std::vector<std::pair<Expr, std::string>>>;

void export_graphs(const std::vector<TracedGraph>& graphs,
                   const std::vector<std::string>& arguments, std::vector<std::string> results,
                   std::string calling, const std::vector<Options>& variants,
                   const std::filesystem::path& path, const Framework& framework) {
  ModelFile model{{}, std::move(results), std::move(calling)};
  std::vector<BorrowedTensor> borrowed;
  for (const auto& [graph, weights, guards] : graphs) {
    ClosedGraph& closed = model.graphs.emplace_back(ClosedGraph{graph, arguments, {}, {}});
    for (const auto& [margin, text] : guards) closed.guards.push_back({margin, text});
    for (const nb::handle weight : weights) {
      std::optional<Tensor>& stored = closed.weights.emplace_back();
      if (!weight.is_none()) stored = borrowed.emplace_back(framework.borrow(weight)).tensor;
    }
  }
  const nb::gil_scoped_release unlocked;
  export_model(std::move(model), variants, path);
}

}  // namespace

void bind_model(nb::module_& module) {
  module.def("export_graphs", &export_graphs);
  module.def(
      "export_onnx",
      [](const std::filesystem::path& source, const Shapes& examples,
         const std::vector<Options>& variants, const std::filesystem::path& path) {
        refuse_overwriting(source, path);
        export_model(convert_onnx_file(source, examples, variants.at(0)), variants, path);
      },
      nb::call_guard<nb::gil_scoped_release>());
  module.def("is_onnx_file", &is_onnx_file);
  module.def("onnx_runtime_library", [] { return library_path("onnx_runtime"); });
  module.def("lowered_onnx_ops", &capture::lowered_onnx_ops);
  module.def("parse_export_options",
             [](const nb::dict& encoded) { return parse_export_options(settings_of(encoded)); });
  nb::class_<LoadedModel>(module, "LoadedModel")
      .def_static("load",
                  [](const std::filesystem::path& path, const nb::dict& encoded) {
                    const Settings settings = settings_of(encoded);
                    const nb::gil_scoped_release unlocked;
                    auto model = load_model(path, settings);
                    model->prepare(thread_count());
                    return model;
                  })
      .def("run",
           [](const LoadedModel& self, const nb::tuple& arguments, const Framework& framework,
              nb::handle draw_seed) {
             return PythonCaller(framework, draw_seed).run(self, arguments);
           })
      .def("run_arrays",
           [](const LoadedModel& self,
              const std::vector<nb::ndarray<nb::ro, nb::device::cpu>>& arrays) {
             return ArrayCaller().run(self, arrays);
           })
      .def_ro("calling", &LoadedModel::calling)
      .def("changes", &LoadedModel::changes)
      .def_prop_ro("inputs", [](const LoadedModel& self) { return names_of(self.inputs); })
      .def_prop_ro("outputs", [](const LoadedModel& self) { return names_of(self.outputs); })
      .def_prop_ro("gpu", [](const LoadedModel& self) -> nb::object {
        if (self.memory.device_type == kDLCPU) return nb::none();
        return nb::int_(self.memory.device_id);
      });
}

}  // namespace braze::python
