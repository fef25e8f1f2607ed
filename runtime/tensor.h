#pragma once

#include <dlpack/dlpack.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "graph/ir/storage.h"
#include "support/error.h"

namespace braze::runtime {

DLDataType to_dlpack(DType dtype);
std::optional<DType> from_dlpack(DLDataType dtype);

/// A tensor's type and strides (in elements) once the symbols are known.
struct Layout {
  DType dtype = DType::F32;
  std::vector<std::int64_t> sizes;
  std::vector<std::int64_t> strides;

  [[nodiscard]] bool empty() const;
  [[nodiscard]] std::int64_t element_count() const;
  /// From the first element to the end of the last. An overflow is ErrorKind::OutOfMemory.
  [[nodiscard]] std::int64_t byte_span() const;
};

/// An unknown dtype or a negative size is ErrorKind::InvalidArgument. Null strides mean row-major.
Layout layout_of(const DLTensor& tensor);
Layout row_major(DType dtype, std::vector<std::int64_t> sizes);
/// It points into `layout`.
DLTensor view_of(const Layout& layout, const void* data, DLDevice memory = {kDLCPU, 0});

/// A negative size is ErrorKind::Runtime.
Layout evaluate_layout(const TensorType& type, const Strides& strides,
                       std::span<const std::int64_t> symbols);

/// Whether `tensor` is in this memory and has this dtype and these sizes, and these strides
/// wherever they matter: on extents above 1 of a tensor that is not empty.
bool conforms(const DLTensor& tensor, const Layout& layout, DLDevice memory = {kDLCPU, 0});

/// Throws ErrorKind::InvalidArgument unless input number `input` conforms.
void require_conforming(int input, const DLTensor& tensor, const Layout& layout, DLDevice memory);

/// Text such as "f32[2, 3] with strides [3, 1]".
std::string to_string(const Layout& layout);
std::string to_string(const DLTensor& tensor);

/// The address of the first element.
inline void* data_of(const DLTensor& tensor) {
  return tensor.data == nullptr ? nullptr : static_cast<char*>(tensor.data) + tensor.byte_offset;
}

}  // namespace braze::runtime
