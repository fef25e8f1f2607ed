#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "python/bindings/bindings.h"
#include "runtime/tensor.h"

namespace braze::python {

/// A view of a Python tensor. It is valid while that tensor and `keeper` live.
struct BorrowedTensor {
  DLTensor tensor{};
  nb::object keeper;
};

/// PyTorch as the core uses it, through functions that the package hands over. Needs the GIL.
class Framework {
 public:
  /// `functions` is a braze._torch.tensors.Functions.
  explicit Framework(nb::handle functions);

  [[nodiscard]] int thread_count() const;
  [[nodiscard]] bool is_profiling() const { return is_profiling_().is(Py_True); }
  /// A context manager that makes an event of the profiler.
  [[nodiscard]] nb::object event(const std::string& name) const { return event_(name.c_str()); }
  /// Where allocate() and conforming_copy() put their tensors.
  [[nodiscard]] DLDevice memory() const { return memory_; }
  /// The current stream of the GPU that has that memory.
  [[nodiscard]] void* stream() const;
  /// False for subclasses, such as fake tensors, which may have no memory to borrow.
  [[nodiscard]] bool is_plain(nb::handle tensor) const;
  [[nodiscard]] BorrowedTensor borrow(nb::handle tensor) const;
  /// The same, but it leaves the mark of a frozen weight, which borrow() clears.
  [[nodiscard]] BorrowedTensor borrow_to_read(nb::handle tensor) const;
  /// Whether the tensor's memory does not hold its values: a negated view or a zero tensor.
  [[nodiscard]] bool is_lazy(nb::handle tensor) const;
  [[nodiscard]] bool is_parameter(nb::handle tensor) const;
  /// The same as is_marked(), but free until a weight has been marked.
  [[nodiscard]] bool has_mark(nb::handle tensor) const;
  /// These three are those of braze._torch.private.marks.
  [[nodiscard]] bool is_marked(nb::handle tensor) const { return is_marked_(tensor).is(Py_True); }
  [[nodiscard]] std::optional<bool> mark(nb::handle tensor, bool was_just_written) const;
  [[nodiscard]] void* address(nb::handle tensor) const;
  /// How many writes to the tensor PyTorch has counted. It counts none in inference mode.
  [[nodiscard]] std::optional<std::int64_t> write_count(nb::handle tensor) const;
  /// An uninitialised tensor that starts `offset` elements into its storage.
  [[nodiscard]] nb::object allocate(const Layout& layout, std::int64_t offset) const;
  /// The tensor in a DLPack capsule.
  [[nodiscard]] nb::object unpack(nb::handle capsule) const { return from_dlpack_(capsule); }
  /// A copy with these strides, kept alive by the result. Another dtype or shape is an error.
  [[nodiscard]] BorrowedTensor conforming_copy(nb::handle tensor, const Layout& layout) const;
  /// Gives `tensor` the values of its conforming copy.
  static void copy_back(nb::handle tensor, const BorrowedTensor& copy);

 private:
  [[nodiscard]] nb::handle dtype_object(DType dtype) const;

  const DLPackExchangeAPI* exchange_ = nullptr;
  DLDevice memory_{kDLCPU, 0};
  nb::object stream_;
  nb::object to_dlpack_;
  nb::object from_dlpack_;
  nb::object empty_strided_;
  nb::object conforming_copy_;
  nb::object thread_count_;
  nb::object is_profiling_;
  nb::object event_;
  nb::object write_count_;
  nb::object parameter_type_;
  nb::object is_marked_;
  nb::object mark_;
  nb::object address_;
  std::vector<nb::object> laziness_tests_;
  std::vector<nb::object> plain_types_;
  std::array<nb::object, static_cast<std::size_t>(DType::F64) + 1> dtypes_;
};

}  // namespace braze::python
