#pragma once

#include <dlpack/dlpack.h>

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "braze/dtype.h"
#include "braze/error.h"

namespace braze {

/// A DLPack tensor, and a share in its memory. Copies have the same elements.
class BRAZE_API Tensor {
 public:
  /// `owner` keeps the elements alive. Without one, the caller does.
  Tensor(const DLTensor& view, std::shared_ptr<const void> owner = {});  // NOLINT(*-explicit-*)

  /// Row-major and uninitialised.
  static Tensor empty(DType dtype, std::vector<std::int64_t> shape);
  /// A copy of `values`, which are in row-major order.
  template <class T>
  static Tensor of(const std::vector<T>& values, std::vector<std::int64_t> shape) {
    Tensor tensor = empty(dtype_of<T>(), std::move(shape));
    tensor.require_elements(dtype_of<T>(), std::ssize(values));
    std::ranges::copy(values, static_cast<T*>(tensor.data()));
    return tensor;
  }

  /// Takes `managed` over, even if it throws.
  static Tensor from_dlpack(DLManagedTensorVersioned* managed);
  /// The receiver calls its deleter.
  [[nodiscard]] DLManagedTensorVersioned* to_dlpack() const;
  /// It always has strides, and no byte offset.
  [[nodiscard]] const DLTensor& view() const;

  [[nodiscard]] DType dtype() const;
  [[nodiscard]] const std::vector<std::int64_t>& shape() const;
  [[nodiscard]] const std::vector<std::int64_t>& strides() const;
  [[nodiscard]] std::int64_t element_count() const;
  [[nodiscard]] void* data() const { return view().data; }
  /// Throws unless the tensor is row-major, on the host and of this type.
  template <class T>
  [[nodiscard]] std::span<T> elements() const {
    require_elements(dtype_of<T>(), element_count());
    return {static_cast<T*>(data()), static_cast<std::size_t>(element_count())};
  }

 private:
  void require_elements(DType dtype, std::int64_t count) const;

  struct Shared;
  std::shared_ptr<const Shared> shared_;
};

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

/// The tensors of a safetensors file, or the one of a .npy file, whose name is empty.
BRAZE_API std::vector<NamedTensor> read_tensors(const std::filesystem::path& path);
/// The path's ending chooses the format. A file that is there stays whole if this throws.
BRAZE_API void write_tensors(const std::filesystem::path& path,
                             std::span<const NamedTensor> tensors);

}  // namespace braze
