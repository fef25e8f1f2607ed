#include <dlfcn.h>

#include <algorithm>
#include <ranges>
#include <unordered_map>
#include <vector>

#include "python/bindings/bindings.h"
#include "python/bindings/object_tree.h"

namespace braze::python {
namespace {

/// Lasts until one of its dicts is changed or freed.
class Listening {
 public:
  Listening() = default;
  Listening(const Listening&) = delete;
  Listening& operator=(const Listening&) = delete;
  ~Listening() { end(); }

  /// Python has watchers from 3.12 on, but only eight, and not in the limited API.
  static int watcher() {
    static const int kId = [] {
      auto* add =
          reinterpret_cast<int (*)(decltype(&on_change))>(dlsym(RTLD_DEFAULT, "PyDict_AddWatcher"));
      const int id = add != nullptr ? add(on_change) : -1;
      PyErr_Clear();
      return id;
    }();
    return kId;
  }

  void start(const std::vector<PyObject*>& dicts) {
    static auto* watch =
        reinterpret_cast<int (*)(int, PyObject*)>(dlsym(RTLD_DEFAULT, "PyDict_Watch"));
    for (PyObject* dict : dicts) {
      if (watch(watcher(), dict) != 0) nb::raise_python_error();
      all().emplace(dicts_.emplace_back(dict), this);
    }
  }

  [[nodiscard]] bool has_ended() const { return dicts_.empty(); }

 private:
  static std::unordered_multimap<PyObject*, Listening*>& all() {
    static auto& by_dict = *new std::unordered_multimap<PyObject*, Listening*>;
    return by_dict;
  }

  static int on_change(int /*event*/, PyObject* dict, PyObject* /*key*/, PyObject* /*value*/) {
    for (auto found = all().find(dict); found != all().end(); found = all().find(dict))
      found->second->end();
    return 0;
  }

  void end() {
    for (PyObject* dict : dicts_) {
      const auto [first, last] = all().equal_range(dict);
      all().erase(
          std::find_if(first, last, [&](const auto& entry) { return entry.second == this; }));
    }
    dicts_.clear();
  }

  std::vector<PyObject*> dicts_;
};

/// Tells whether a tree of objects is as it was, without walking it. It keeps none of them alive:
/// each is held by a watched dict, so it lives for as long as nothing has changed.
class WatchedObjects {
 public:
  /// `make_check` takes the tensors, which change with no sign in any dict, and gives a function
  /// that checks them. A tree that lacks a member, or has another kind of one, counts as changed.
  WatchedObjects(nb::handle root, const ObjectTree& tree, nb::handle make_check) {
    std::vector<PyObject*> containers{add(root.ptr(), Member::Kind::Object)}, dicts = containers;
    for (const Member& member : tree.members() | std::views::drop(1)) {
      PyObject* value = PyDict_GetItem(containers.at(member.holder), member.key.ptr());
      PyObject* container = value != nullptr ? add(value, member.kind) : nullptr;
      if (container == nullptr) return;
      containers.push_back(container);
      if (member.has_members()) dicts.push_back(container);
    }
    // PyTorch's check refuses a tensor that it gets twice.
    std::ranges::sort(tensors_);
    tensors_.erase(std::ranges::unique(tensors_).begin(), tensors_.end());
    listening_.start(dicts);
    check_ = call_with_tensors(make_check);
  }

  static bool are_supported() { return Listening::watcher() >= 0; }

  [[nodiscard]] bool has_seen_change() const { return listening_.has_ended(); }
  [[nodiscard]] std::int64_t hits() const { return hits_; }

  bool are_unchanged(nb::handle root) {
    const auto is_same = [](const Object& old) {
      return Py_TYPE(old.self) == old.type && Object::of(old.self).dict == old.dict;
    };
    if (has_seen_change() || root.ptr() != objects_.at(0).self ||
        !std::ranges::all_of(objects_, is_same))
      return false;
    const bool passes = call_with_tensors(check_).is(Py_True);
    hits_ += passes ? 1 : 0;
    return passes;
  }

 private:
  /// Assigning `__class__` or `__dict__` changes no dict.
  struct Object {
    PyObject* self;
    PyTypeObject* type;
    PyObject* dict;

    static Object of(PyObject* self) {
      const nb::object dict = nb::steal(PyObject_GenericGetDict(self, nullptr));
      if (!dict.is_valid()) nb::raise_python_error();
      return {self, Py_TYPE(self), dict.ptr()};
    }
  };

  /// Gives the dict that holds the value's members, or else the value, or null for another kind.
  PyObject* add(PyObject* value, Member::Kind kind) {
    if (kind == Member::Kind::Constant) return value;
    if (kind == Member::Kind::Tensor) return tensors_.emplace_back(value);
    if (kind == Member::Kind::Dict) return PyDict_Check(value) ? value : nullptr;
    return objects_.emplace_back(Object::of(value)).dict;
  }

  [[nodiscard]] nb::object call_with_tensors(nb::handle function) const {
    const nb::object tensors = nb::steal(PyTuple_New(std::ssize(tensors_)));
    if (!tensors.is_valid()) nb::raise_python_error();
    for (Py_ssize_t k = 0; k < std::ssize(tensors_); ++k)
      PyTuple_SetItem(tensors.ptr(), k, Py_NewRef(tensors_[k]));
    nb::object result = nb::steal(PyObject_CallObject(function.ptr(), tensors.ptr()));
    if (!result.is_valid()) nb::raise_python_error();
    return result;
  }

  Listening listening_;
  nb::object check_;
  std::vector<PyObject*> tensors_;
  std::vector<Object> objects_;
  std::int64_t hits_ = 0;
};

}  // namespace

void bind_watched_objects(nb::module_& module) {
  nb::class_<WatchedObjects>(module, "WatchedObjects")
      .def(nb::init<nb::handle, const ObjectTree&, nb::handle>())
      .def_static("are_supported", &WatchedObjects::are_supported)
      .def_prop_ro("has_seen_change", &WatchedObjects::has_seen_change)
      .def_prop_ro("hits", &WatchedObjects::hits)
      .def("are_unchanged", &WatchedObjects::are_unchanged, nb::arg().none());
}

}  // namespace braze::python
