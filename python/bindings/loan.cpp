#include "python/bindings/loan.h"

#include <utility>

namespace braze::python {
namespace {

constexpr const char* kUnusedCapsule = "dltensor";

void delete_if_unused(PyObject* capsule) {
  if (PyCapsule_IsValid(capsule, kUnusedCapsule) == 0) return;
  auto* tensor = static_cast<DLManagedTensor*>(PyCapsule_GetPointer(capsule, kUnusedCapsule));
  tensor->deleter(tensor);
}

}  // namespace

struct Loan::Owners {
  /// PyTorch frees a tensor on any thread, with or without the GIL.
  ~Owners() {
    if (tensors == nullptr || !nb::is_alive()) return;
    const nb::gil_scoped_acquire gil;
    frozen.reset();
    Py_DECREF(tensors);
  }

  PyObject* tensors = nullptr;
  std::shared_ptr<const FrozenValues> frozen;
};

struct Loan::View {
  Layout layout;
  std::shared_ptr<Owners> owners;
  DLManagedTensor managed{};
};

nb::object Loan::lend(const DLTensor& tensor) {
  if (!owners_) owners_ = std::make_shared<Owners>();
  auto view = std::make_unique<View>(View{layout_of(tensor), owners_});
  view->managed = {view_of(view->layout, data_of(tensor), tensor.device), view.get(),
                   [](DLManagedTensor* self) { delete static_cast<View*>(self->manager_ctx); }};
  PyObject* capsule = PyCapsule_New(&view->managed, kUnusedCapsule, delete_if_unused);
  if (capsule == nullptr) nb::raise_python_error();
  std::ignore = view.release();
  return nb::steal(capsule);
}

void Loan::extend(nb::object tensors, std::shared_ptr<const FrozenValues> frozen) {
  owners_->tensors = tensors.release().ptr();
  owners_->frozen = std::move(frozen);
}

}  // namespace braze::python
