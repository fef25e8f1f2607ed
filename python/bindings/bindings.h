#pragma once

#include <nanobind/nanobind.h>

#include "braze/settings.h"
#include "support/namespaces.h"

namespace braze::python {

namespace nb = nanobind;

/// Options cross as bytes, because a path need not be valid UTF-8.
Settings settings_of(const nb::dict& encoded);

/// Each adds one part of the module `braze._core`.
void bind_cache(nb::module_& module);
void bind_call_description(nb::module_& module);
void bind_cli(nb::module_& module);
void bind_compiled_graph(nb::module_& module);
void bind_direct_call(nb::module_& module);
void bind_expr(nb::module_& module);
void bind_framework(nb::module_& module);
void bind_model(nb::module_& module);
void bind_object_tree(nb::module_& module);
void bind_overlap_check(nb::module_& module);
void bind_watched_objects(nb::module_& module);
void bind_graph_builder(nb::module_& module);

}  // namespace braze::python
