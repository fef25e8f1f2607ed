#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <limits>
#include <sstream>

#include "api/compiler/graph_cache.h"
#include "cache/bundle.h"
#include "python/bindings/bindings.h"
#include "support/error.h"
#include "support/version.h"

namespace braze::python {
namespace {

/// For what `autotune` has found out about steps that only the host can time.
Digest key_of_winner(const std::string& key) { return digest_parts({"winner", build_id(), key}); }

nb::bytes to_bytes(std::string_view text) { return nb::bytes(text.data(), text.size()); }

/// For a file outside the cache, under the cache's rules.
nb::bytes read_trusted(const Options& options, const std::filesystem::path& path) {
  for (const std::filesystem::path& part : {path.parent_path(), path}) {
    if (const auto exposure = cache::exposure_of(part, options.trust()))
      fail(ErrorKind::Io, "{:?} is not trusted, because {}", part.string(), *exposure);
  }
  const std::optional<std::string> content =
      cache::read_trusted_file(path, options.trust(), std::numeric_limits<std::uint32_t>::max());
  if (!content) fail(ErrorKind::Io, "cannot read {:?}", path.string());
  return to_bytes(*content);
}

}  // namespace

void bind_cache(nb::module_& module) {
  module.def("recall_winner", [](const Options& options, const std::string& key) {
    return options.cache ? options.store().get(key_of_winner(key)) : std::nullopt;
  });
  module.def("remember_winner", [](const Options& options, const std::string& key,
                                   const std::string& problem, const std::string& winner) {
    if (options.cache) options.store().put(key_of_winner(key), {"timing", problem, "gpu"}, winner);
  });
  module.def("read_trusted", read_trusted);
  module.def("export_bundle", [](const Options& options, const std::vector<std::string>& keys) {
    std::ostringstream bundle;
    cache::export_bundle(options.store(), keys, bundle);
    return to_bytes(bundle.view());
  });
  module.def("import_bundle", [](const Options& options, const nb::bytes& bundle) {
    cache::import_bundle(options.store(), {bundle.c_str(), bundle.size()});
  });
  nb::class_<GraphEntry>(module, "GraphEntry")
      .def(nb::init<std::string, std::string, GraphEntry::Parts, const Options&>())
      .def_prop_ro("key", &GraphEntry::key)
      .def_static("count", &GraphEntry::count)
      .def("load",
           [](const GraphEntry& self) -> nb::object {
             const std::optional<std::string> payload = self.load();
             return payload ? nb::object(to_bytes(*payload)) : nb::none();
           })
      .def("save", [](const GraphEntry& self, const nb::bytes& payload, double seconds,
                      GraphEntry::Parts details) {
        self.save({payload.c_str(), payload.size()}, seconds, std::move(details));
      });
}

}  // namespace braze::python
