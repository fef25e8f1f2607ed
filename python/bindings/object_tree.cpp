#include "python/bindings/object_tree.h"

#include <unordered_map>

namespace braze::python {
namespace {

/// The dict that holds the members of `value`, or null if it has none.
nb::object dict_of(nb::handle value, Member::Kind kind) {
  if (kind == Member::Kind::Dict)
    return PyDict_Check(value.ptr()) ? nb::borrow(value) : nb::object();
  PyObject* dict = PyObject_GenericGetDict(value.ptr(), nullptr);
  if (dict == nullptr) PyErr_Clear();
  return nb::steal(dict);
}

/// Comparing anything else could run code, or raise.
bool is_constant(PyObject* value) {
  if (PyTuple_CheckExact(value) == 0) {
    return value == Py_None || PyBool_Check(value) || PyLong_CheckExact(value) ||
           PyFloat_CheckExact(value) || PyUnicode_CheckExact(value);
  }
  for (Py_ssize_t k = 0; k < PyTuple_Size(value); ++k) {
    if (!is_constant(PyTuple_GetItem(value, k))) return false;
  }
  return true;
}

void add_facts(const Member& member, nb::handle dict, nb::list& facts) {
  if (member.depth == Member::Depth::Length) facts.append(PyDict_Size(dict.ptr()));
  if (member.depth == Member::Depth::Content) facts.append(nb::borrow<nb::dict>(dict).keys());
  for (const nb::handle key : member.probes) facts.append(PyDict_Contains(dict.ptr(), key.ptr()));
}

}  // namespace

ObjectTree::ObjectTree(const nb::list& members) {
  for (const nb::handle row : members) {
    members_.push_back(
        {nb::cast<std::size_t>(row[0]), row[1], static_cast<Member::Kind>(nb::cast<int>(row[2])),
         static_cast<Member::Depth>(nb::cast<int>(row[3])), nb::cast<nb::tuple>(row[4])});
  }
}

nb::object ObjectTree::read(nb::handle root) const {
  nb::list types, facts, tensors;
  std::vector<nb::object> dicts;
  std::unordered_map<PyObject*, std::size_t> positions;
  for (const Member& member : members_) {
    PyObject* value = dicts.empty()
                          ? root.ptr()
                          : PyDict_GetItem(dicts.at(member.holder).ptr(), member.key.ptr());
    if (value == nullptr) return nb::none();
    types.append(nb::handle(value).type());
    const nb::object& dict =
        dicts.emplace_back(member.has_members() ? dict_of(value, member.kind) : nb::object());
    if (member.has_members()) {
      if (!dict) return nb::none();
      add_facts(member, dict, facts);
    } else if (member.depth != Member::Depth::Type && member.kind == Member::Kind::Tensor) {
      const auto [place, is_new] = positions.emplace(value, positions.size());
      if (is_new) tensors.append(nb::handle(value));
      facts.append(place->second);
    } else if (member.depth != Member::Depth::Type) {
      if (!is_constant(value) || (member.depth == Member::Depth::Length && !PyTuple_Check(value)))
        return nb::none();
      facts.append(member.depth == Member::Depth::Length ? nb::cast(nb::len(value))
                                                         : nb::borrow(value));
    }
  }
  return nb::make_tuple(types, facts, tensors);
}

void bind_object_tree(nb::module_& module) {
  nb::class_<ObjectTree>(module, "ObjectTree")
      .def(nb::init<const nb::list&>())
      .def("read", &ObjectTree::read, nb::arg().none());
}

}  // namespace braze::python
