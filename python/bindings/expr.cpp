#include "graph/expr/expr.h"

#include <nanobind/operators.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "python/bindings/bindings.h"

namespace braze::python {

void bind_expr(nb::module_& module) {
  nb::class_<Expr>(module, "Expr")
      .def(nb::init_implicit<std::int64_t>())
      .def(nb::self + nb::self)
      .def(nb::self - nb::self)  // NOLINT(misc-redundant-expression)
      .def(nb::self * nb::self)
      .def(nb::self == nb::self)  // NOLINT(misc-redundant-expression)
      .def("__floordiv__", &floor_div)
      .def("__mod__", &mod)
      .def("__repr__", [](const Expr& expr) { return to_string(expr); })
      .def("min", &min)
      .def("max", &max)
      .def("is_positive", [](const Expr& expr) { return provably_lt(0, expr); });
}

}  // namespace braze::python
