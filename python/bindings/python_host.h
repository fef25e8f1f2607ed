#pragma once

#include <vector>

#include "python/bindings/framework.h"

namespace braze::python {

/// What each call from Python does as a Host. It is made and destroyed with the GIL held.
template <class Base>
class PythonHost : public Base {
 public:
  explicit PythonHost(const Framework& framework) : framework_(framework) {}

  void* stream() override { return stream_ = framework_.stream(); }
  std::byte* allocate_on_device(std::int64_t bytes) override {
    const nb::gil_scoped_acquire gil;
    // PyTorch's allocator hands this out again only to work that follows ours on the stream.
    keepers_.push_back(framework_.allocate({DType::U8, {bytes}, {1}}, 0));
    return static_cast<std::byte*>(data_of(framework_.borrow(keepers_.back()).tensor));
  }
  void check_interrupt() override {
    const nb::gil_scoped_acquire gil;
    if (PyErr_CheckSignals() != 0) nb::raise_python_error();
  }
  void begin_steps() noexcept override { thread_state_ = PyEval_SaveThread(); }
  void end_steps() noexcept override { PyEval_RestoreThread(thread_state_); }

 protected:
  /// The tensor, which stays valid until the call ends.
  DLTensor keep(BorrowedTensor borrowed) {
    if (borrowed.keeper) keepers_.push_back(std::move(borrowed.keeper));
    return borrowed.tensor;
  }

  const Framework& framework_;
  std::vector<nb::object> keepers_;
  void* stream_ = nullptr;

 private:
  PyThreadState* thread_state_ = nullptr;
};

}  // namespace braze::python
