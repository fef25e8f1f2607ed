#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include "api/models/exporting.h"
#include "api/models/loaded_model.h"
#include "python/bindings/python_host.h"

namespace braze::python {
namespace {

/// It has been compiled when the model was loaded.
const Runner& general(const LoadedModel& model) { return model.general_runner(1); }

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
        demand(!general(model).changes(static_cast<int>(views.size())),
               "input {} is changed by the call, so it may not be a negated view", views.size());
        argument = keepers_.emplace_back(argument.attr("clone")());
      }
      views.push_back(keep(framework_.borrow(argument)));
    }
    results_.resize(model.file().results.size());
    const int threads = framework_.thread_count();
    Caller::run(model.runner_for(views, threads), views, threads);
    return std::move(results_);
  }

  std::int64_t draw_seed() override { return nb::cast<std::int64_t>(draw_seed_()); }
  // With no host call in the graph, this comes before begin_steps().
  void* allocate_output(int index, const Layout& layout) override {
    return data_of(framework_.borrow(results_[index] = framework_.allocate(layout, 0)).tensor);
  }

 private:
  nb::handle draw_seed_;
  std::vector<nb::object> results_;
};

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
  module.def("parse_export_options",
             [](const nb::dict& encoded) { return parse_export_options(settings_of(encoded)); });
  nb::class_<LoadedModel>(module, "LoadedModel")
      .def_static("load",
                  [](const std::filesystem::path& path, const nb::dict& encoded, int threads) {
                    const Settings settings = settings_of(encoded);
                    const nb::gil_scoped_release unlocked;
                    auto model = std::make_unique<LoadedModel>(OpenedModel(path), settings);
                    model->general_runner(threads);
                    return model;
                  })
      .def("run",
           [](const LoadedModel& self, const nb::tuple& arguments, const Framework& framework,
              nb::handle draw_seed) {
             return PythonCaller(framework, draw_seed).run(self, arguments);
           })
      .def_prop_ro("calling", [](const LoadedModel& self) { return self.file().calling; })
      .def("changes",
           [](const LoadedModel& self, int input) { return general(self).changes(input); })
      .def_prop_ro("input_count",
                   [](const LoadedModel& self) { return general(self).closed().arguments.size(); })
      .def_prop_ro("gpu", [](const LoadedModel& self) -> nb::object {
        if (general(self).device() == nullptr) return nb::none();
        return nb::int_(general(self).memory().device_id);
      });
}

}  // namespace braze::python
