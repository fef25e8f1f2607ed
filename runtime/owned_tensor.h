#pragma once

#include "braze/tensor.h"
#include "runtime/device.h"
#include "runtime/tensor.h"

namespace braze::runtime {

/// Uninitialised, in the device's memory or else the host's. No stride is negative.
Tensor allocate_tensor(const Layout& layout, const Device* device = nullptr);

/// Between tensors of one dtype and shape in host memory, with any strides.
void copy_elements(const DLTensor& to, const DLTensor& from);

/// A row-major copy in host memory.
Tensor row_major_copy(const DLTensor& tensor);

}  // namespace braze::runtime
