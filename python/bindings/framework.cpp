#include "python/bindings/framework.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "support/error.h"

namespace braze::python {
namespace {

/// Until it is set, no call has to ask for marks.
bool has_marked_any = false;

nb::object tuple_of(const std::vector<std::int64_t>& numbers) {
  nb::object tuple = nb::steal(PyTuple_New(std::ssize(numbers)));
  if (!tuple.is_valid()) nb::raise_python_error();
  for (Py_ssize_t k = 0; k < std::ssize(numbers); ++k) {
    PyTuple_SetItem(tuple.ptr(), k, nb::int_(numbers[k]).release().ptr());
  }
  return tuple;
}

void* capsule_contents(nb::handle capsule, const char* name) {
  void* contents = PyCapsule_GetPointer(capsule.ptr(), name);
  if (contents == nullptr) nb::raise_python_error();
  return contents;
}

/// The table of functions in `capsule`, if it is one that this build can read tensors with.
const DLPackExchangeAPI* usable_exchange(nb::handle capsule) {
  if (!PyCapsule_CheckExact(capsule.ptr())) return nullptr;
  const auto* api =
      static_cast<const DLPackExchangeAPI*>(capsule_contents(capsule, "dlpack_exchange_api"));
  const bool usable = api->header.version.major == DLPACK_MAJOR_VERSION &&
                      api->dltensor_from_py_object_no_sync != nullptr;
  return usable ? api : nullptr;
}

}  // namespace

Framework::Framework(nb::handle functions)
    : exchange_(usable_exchange(nb::getattr(functions, "exchange_api"))),
      stream_(functions.attr("stream")),
      to_dlpack_(functions.attr("to_dlpack")),
      from_dlpack_(functions.attr("from_dlpack")),
      empty_strided_(functions.attr("empty_strided")),
      conforming_copy_(functions.attr("conforming_copy")),
      thread_count_(functions.attr("thread_count")),
      is_profiling_(functions.attr("is_profiling")),
      event_(functions.attr("event")),
      write_count_(functions.attr("write_count")),
      parameter_type_(functions.attr("parameter_type")),
      is_marked_(functions.attr("is_marked")),
      mark_(functions.attr("mark")),
      address_(functions.attr("address")) {
  if (const nb::object gpu = functions.attr("gpu"); !gpu.is_none())
    memory_ = {nb::cast<bool>(functions.attr("is_rocm")) ? kDLROCM : kDLCUDA, nb::cast<int>(gpu)};
  for (const nb::handle test : nb::getattr(functions, "laziness_tests")) {
    laziness_tests_.push_back(nb::borrow(test));
  }
  for (const nb::handle type : nb::getattr(functions, "plain_types")) {
    plain_types_.push_back(nb::borrow(type));
  }
  for (const auto [dtype, name] : nb::cast<nb::dict>(functions.attr("dtypes"))) {
    const DType parsed = parse_dtype(nb::cast<std::string>(name)).value();
    dtypes_.at(static_cast<std::size_t>(parsed)) = nb::borrow(dtype);
  }
}

nb::handle Framework::dtype_object(DType dtype) const {
  return dtypes_.at(static_cast<std::size_t>(dtype));
}

int Framework::thread_count() const { return nb::cast<int>(thread_count_()); }

void* Framework::stream() const {
  return reinterpret_cast<void*>(nb::cast<std::uintptr_t>(stream_()));
}

bool Framework::is_plain(nb::handle tensor) const {
  return std::ranges::any_of(plain_types_,
                             [&](const nb::object& type) { return tensor.type().is(type); });
}

bool Framework::is_parameter(nb::handle tensor) const { return tensor.type().is(parameter_type_); }

std::optional<bool> Framework::mark(nb::handle tensor, bool was_just_written) const {
  has_marked_any = true;
  return nb::cast<std::optional<bool>>(mark_(tensor, was_just_written));
}

void* Framework::address(nb::handle tensor) const {
  return reinterpret_cast<void*>(nb::cast<std::uintptr_t>(address_(tensor)));
}

std::optional<std::int64_t> Framework::write_count(nb::handle tensor) const {
  try {
    return nb::cast<std::int64_t>(write_count_(tensor));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_RuntimeError)) throw;
    return std::nullopt;
  }
}

BorrowedTensor Framework::borrow(nb::handle tensor) const {
  BorrowedTensor borrowed;
  if (exchange_ == nullptr) {
    borrowed.keeper = to_dlpack_(tensor);
    borrowed.tensor =
        static_cast<DLManagedTensor*>(capsule_contents(borrowed.keeper, "dltensor"))->dl_tensor;
  } else if (exchange_->dltensor_from_py_object_no_sync(tensor.ptr(), &borrowed.tensor) != 0) {
    nb::raise_python_error();
  }
  return borrowed;
}

bool Framework::has_mark(nb::handle tensor) const { return has_marked_any && is_marked(tensor); }

BorrowedTensor Framework::borrow_to_read(nb::handle tensor) const {
  if (!has_mark(tensor)) return borrow(tensor);
  const auto dtype = std::ranges::find(dtypes_, tensor.attr("dtype").ptr(), &nb::handle::ptr);
  if (dtype == dtypes_.end()) return borrow(tensor);
  auto* layout = new Layout{static_cast<DType>(dtype - dtypes_.begin()),
                            nb::cast<std::vector<std::int64_t>>(tensor.attr("shape")),
                            nb::cast<std::vector<std::int64_t>>(tensor.attr("stride")())};
  const nb::capsule keeper(layout, [](void* kept) noexcept { delete static_cast<Layout*>(kept); });
  BorrowedTensor borrowed{view_of(*layout, address(tensor)), keeper};
  if (const int gpu = nb::cast<int>(tensor.attr("get_device")()); gpu >= 0)
    borrowed.tensor.device = {memory_.device_type, gpu};
  return borrowed;
}

bool Framework::is_lazy(nb::handle tensor) const {
  return std::ranges::any_of(laziness_tests_,
                             [&](const nb::object& test) { return test(tensor).is(Py_True); });
}

nb::object Framework::allocate(const Layout& layout, std::int64_t offset) const {
  const nb::handle dtype = dtype_object(layout.dtype);
  const nb::object sizes = tuple_of(layout.sizes);
  const nb::object strides = tuple_of(layout.strides);
  if (offset <= 0) return empty_strided_(sizes, strides, dtype);
  const std::int64_t length = offset + layout.byte_span() / byte_size(layout.dtype);
  return empty_strided_(tuple_of({length}), tuple_of({1}), dtype)
      .attr("as_strided")(sizes, strides, offset);
}

BorrowedTensor Framework::conforming_copy(nb::handle tensor, const Layout& layout) const {
  const nb::object copy = conforming_copy_(tensor, tuple_of(layout.sizes), tuple_of(layout.strides),
                                           dtype_object(layout.dtype));
  BorrowedTensor borrowed = borrow(copy);
  ensure(borrowed.tensor.data != nullptr || layout.empty(), "a copy of a tensor has no memory");
  borrowed.keeper = nb::make_tuple(copy, borrowed.keeper ? borrowed.keeper : nb::none());
  return borrowed;
}

void Framework::copy_back(nb::handle tensor, const BorrowedTensor& copy) {
  tensor.attr("detach")().attr("copy_")(copy.keeper[0]);
}

void bind_framework(nb::module_& module) {
  nb::class_<Framework>(module, "Framework").def(nb::init<nb::handle>());
}

}  // namespace braze::python
