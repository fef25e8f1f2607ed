#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "api/compiler/graph_cache.h"
#include "python/bindings/bindings.h"
#include "support/version.h"

namespace braze::python {
namespace {

/// For what `autotune` has found out about steps that only the host can time.
Digest key_of_winner(const std::string& key) { return digest_parts({"winner", build_id(), key}); }

}  // namespace

void bind_cache(nb::module_& module) {
  module.def("recall_winner", [](const Options& options, const std::string& key) {
    return options.cache ? options.store().get(key_of_winner(key)) : std::nullopt;
  });
  module.def("remember_winner", [](const Options& options, const std::string& key,
                                   const std::string& problem, const std::string& winner) {
    if (options.cache) options.store().put(key_of_winner(key), {"timing", problem, "gpu"}, winner);
  });
  nb::class_<GraphEntry>(module, "GraphEntry")
      .def(nb::init<std::string, GraphEntry::Parts, const Options&>())
      .def_static("count", &GraphEntry::count)
      .def("load",
           [](const GraphEntry& self) -> nb::object {
             const std::optional<std::string> payload = self.load();
             return payload ? nb::object(nb::bytes(payload->data(), payload->size())) : nb::none();
           })
      .def("save", [](const GraphEntry& self, const nb::bytes& payload, double seconds,
                      GraphEntry::Parts details) {
        self.save({payload.c_str(), payload.size()}, seconds, std::move(details));
      });
}

}  // namespace braze::python
