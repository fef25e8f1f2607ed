#include <malloc.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "api/compiler/options.h"
#include "api/compiler/stats.h"
#include "capture/aten/importer.h"
#include "python/bindings/bindings.h"
#include "runtime/scratch_pool.h"
#include "support/log.h"
#include "support/version.h"

namespace braze::python {
namespace {

PyObject* exception_type(ErrorKind kind, PyObject* out_of_memory) {
  switch (kind) {
    case ErrorKind::Unsupported:
      return nb::module_::import_("braze.errors").attr("UnsupportedError").ptr();
    case ErrorKind::InvalidArgument:
      return PyExc_ValueError;
    case ErrorKind::Index:
      return PyExc_IndexError;
    case ErrorKind::OutOfMemory:
      return out_of_memory;
    case ErrorKind::Io:
      return PyExc_OSError;
    case ErrorKind::Internal:
    case ErrorKind::Runtime:
      break;
  }
  return PyExc_RuntimeError;
}

void translate_error(const std::exception_ptr& thrown, void* out_of_memory) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    // A message may quote a path that is not UTF-8.
    const nb::object message = nb::steal(PyUnicode_DecodeFSDefault(error.what()));
    PyErr_SetObject(exception_type(error.kind(), static_cast<PyObject*>(out_of_memory)),
                    message.ptr());
  }
}

void bind_errors(nb::module_& module) {
  // Eager reports a failed allocation as RuntimeError, and Python as MemoryError.
  const nb::tuple bases =
      nb::make_tuple(nb::handle(PyExc_RuntimeError), nb::handle(PyExc_MemoryError));
  PyObject* out_of_memory =
      PyErr_NewException("braze._core.OutOfMemoryError", bases.ptr(), nullptr);
  if (out_of_memory == nullptr) nb::raise_python_error();
  module.attr("OutOfMemoryError") = nb::handle(out_of_memory);
  nb::register_exception_translator(translate_error, out_of_memory);
}

void bind_options(nb::module_& module) {
  using codegen_cpu::MatmulPrecision;
  nb::enum_<MatmulPrecision>(module, "MatmulPrecision")
      .value("IEEE", MatmulPrecision::Ieee)
      .value("HIGHEST", MatmulPrecision::Highest)
      .value("HIGH", MatmulPrecision::High)
      .value("MEDIUM", MatmulPrecision::Medium);
  nb::class_<Options>(module, "Options")
      .def_ro("freeze", &Options::freeze)
      .def_prop_ro("quantizes", [](const Options& self) { return self.quantize.bits != 0; })
      .def_prop_ro("cache_dir", [](const Options& self) { return self.store().folder(); })
      .def_ro("quantize_skip", &Options::quantize_skip)
      .def_ro("autotune", &Options::autotune)
      .def_ro("background", &Options::background)
      .def_ro("vendor_libraries", &Options::vendor_libraries)
      .def_ro("replay", &Options::replay)
      .def_rw("deterministic", &Options::deterministic)
      .def_rw("tf32", &Options::tf32)
      .def_rw("matmul_precision", &Options::matmul_precision)
      .def_prop_ro("targets_gpu", [](const Options& self) { return self.target.driver != nullptr; })
      .def_prop_ro("has_avx512", [](const Options& self) { return self.isa == Isa::Avx512; })
      .def("copy", [](const Options& self) { return self; })
      .def("on_code", &Options::on_code)
      .def_ro("fallback", &Options::fallback)
      .def_ro("disable", &Options::disable)
      .def_ro("verify", &Options::verify)
      .def_ro("profile", &Options::profile)
      .def_ro("cache", &Options::cache)
      .def_prop_ro("dump_dir", [](const Options& self) {
        return self.dump_dir.empty() ? std::nullopt : std::optional(self.dump_dir);
      });
  module.def("parse_options",
             [](const nb::dict& encoded) { return parse_options(settings_of(encoded)); });
}

void bind_stats(nb::module_& module) {
  module.def("stats", [] {
    nb::dict counts;
    for (const auto& [name, count] : stats().snapshot()) counts[nb::cast(name)] = count;
    return counts;
  });
  module.def("count_call_cache_hit", [] { ++stats().call_cache_hits; });
  module.def("count_fallbacks", [](std::int64_t count) { stats().fallbacks += count; });
}

}  // namespace

Settings settings_of(const nb::dict& encoded) {
  Settings settings;
  for (const auto& [key, value] : nb::cast<std::map<std::string, nb::bytes>>(encoded))
    settings[key].assign(value.c_str(), value.size());
  return settings;
}

}  // namespace braze::python

NB_MODULE(_core, module) {
  using namespace braze::python;
  // Dynamo's caches keep compiled graphs alive past the end of the interpreter.
  nanobind::set_leak_warnings(false);
  module.attr("__version__") = braze::version();
  module.def("log_info", [](std::string_view component, const std::string& message) {
    braze::log_info(component, "{}", message);
  });
  module.def("lowered_ops", &braze::capture::lowered_ops);
  module.def("release_memory", [] {
    free_idle_scratch();
    malloc_trim(0);
  });
  bind_errors(module);
  bind_options(module);
  bind_cache(module);
  bind_stats(module);
  bind_expr(module);
  bind_framework(module);
  bind_compiled_graph(module);
  bind_call_description(module);
  bind_overlap_check(module);
  bind_direct_call(module);
  bind_object_tree(module);
  bind_watched_objects(module);
  bind_graph_builder(module);
  bind_model(module);
  bind_cli(module);
}
