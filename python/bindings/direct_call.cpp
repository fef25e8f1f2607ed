#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <vector>

#include "python/bindings/bindings.h"

namespace braze::python {
namespace {

nb::object checked(PyObject* result) {
  if (result == nullptr) nb::raise_python_error();
  return nb::steal(result);
}

using Getter = PyObject* (*)(PyObject*);

/// Reading one of these attributes of a function by its name would run the audit hooks.
Getter getter_for(nb::handle holder, nb::handle key) {
  constexpr std::array kGetters = {std::pair{"__code__", "PyFunction_GetCode"},
                                   std::pair{"__defaults__", "PyFunction_GetDefaults"},
                                   std::pair{"__kwdefaults__", "PyFunction_GetKwDefaults"}};
  if (!holder.type().is(nb::module_::import_("types").attr("FunctionType"))) return nullptr;
  for (const auto& [name, symbol] : kGetters) {
    if (key.equal(nb::str(name))) return reinterpret_cast<Getter>(dlsym(RTLD_DEFAULT, symbol));
  }
  return nullptr;
}

/// An item of a dict, or an attribute of another object.
struct Row {
  explicit Row(const nb::tuple& row)
      : holder(row[0]),
        key(row[1]),
        last(row[row.size() - 1]),
        is_item(holder.is_none() || PyDict_CheckExact(holder.ptr())),
        getter(getter_for(holder, key)) {}

  /// Null if it is not there. A holder of None stands for `own`.
  [[nodiscard]] nb::object value(nb::handle own) const {
    if (is_item)
      return nb::borrow(
          PyDict_GetItemWithError((holder.is_none() ? own : holder).ptr(), key.ptr()));
    if (getter != nullptr) return nb::borrow(getter(holder.ptr()));
    PyObject* found = PyObject_GetAttr(holder.ptr(), key.ptr());
    if (found == nullptr) PyErr_Clear();
    return nb::steal(found);
  }

  nb::handle holder, key, last;
  bool is_item;
  Getter getter;
};

/// Carries out a `_Plan` of braze/_torch/private/direct_call.py, which holds all that it points to.
class DirectCall {
 public:
  explicit DirectCall(nb::object plan) : plan_(std::move(plan)) {
    for (const nb::handle entry : plan_.attr("entries")) entries_.emplace_back(entry[0], entry[1]);
  }

  nb::object call(nb::handle arguments, nb::handle named, nb::handle own) const {
    if (!checked(PyObject_CallNoArgs(outer_call_.ptr())).is_none()) return nb::borrow(miss_);
    const auto is_as_expected = [&](const Row& row) {
      const nb::object value = row.value(own);
      return value ? value.is(row.last) : row.last.is_none();
    };
    const auto is_empty = [&](const Row& row) {
      const nb::object value = row.value(own);
      return value && PyDict_Size(value.ptr()) == 0;
    };
    if (!std::ranges::all_of(expected_, is_as_expected) || !std::ranges::all_of(empty_, is_empty))
      return nb::borrow(stale_);
    if (entries_.empty()) return nb::borrow(miss_);

    const nb::object variables = checked(PyObject_Call(bind_.ptr(), arguments.ptr(), named.ptr()));
    const nb::object values = checked(PyTuple_New(PyDict_Size(variables.ptr())));
    PyObject* value = nullptr;
    for (Py_ssize_t at = 0, k = 0; PyDict_Next(variables.ptr(), &at, nullptr, &value) != 0; ++k)
      PyTuple_SetItem(values.ptr(), k, Py_NewRef(value));
    for (const Row& cell : cells_) {
      const nb::object contents = cell.value(own);
      if (!contents) return nb::borrow(miss_);
      variables[cell.last] = contents;
    }
    for (const auto& [check, run] : entries_) {
      if (check(variables).is(Py_True))
        return checked(PyObject_CallObject(run.ptr(), values.ptr()));
    }
    return nb::borrow(miss_);
  }

  /// A plan's functions may lead back to its module.
  static int traverse(PyObject* self, visitproc visit, void* arg) {
    Py_VISIT(Py_TYPE(self));
    if (nb::inst_ready(self)) Py_VISIT(nb::inst_ptr<DirectCall>(self)->plan_.ptr());
    return 0;
  }

 private:
  [[nodiscard]] std::vector<Row> rows(const char* name) const {
    std::vector<Row> all;
    for (const nb::handle row : plan_.attr(name)) all.emplace_back(nb::borrow<nb::tuple>(row));
    return all;
  }

  nb::object plan_;
  nb::handle stale_ = plan_.attr("stale"), miss_ = plan_.attr("miss");
  nb::handle outer_call_ = plan_.attr("outer_call"), bind_ = plan_.attr("bind");
  std::vector<Row> expected_ = rows("expected"), empty_ = rows("empty"), cells_ = rows("cells");
  std::vector<std::pair<nb::handle, nb::handle>> entries_;
};

}  // namespace

void bind_direct_call(nb::module_& module) {
  static const std::array<PyType_Slot, 2> kSlots = {
      {{Py_tp_traverse, reinterpret_cast<void*>(DirectCall::traverse)}, {0, nullptr}}};
  nb::class_<DirectCall>(module, "DirectCall", nb::type_slots(kSlots.data()))
      .def(nb::init<nb::object>())
      .def("call", &DirectCall::call);
}

}  // namespace braze::python
