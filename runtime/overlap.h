#pragma once

#include <dlpack/dlpack.h>

#include <cstdint>

namespace braze::runtime {

/// The addresses from a tensor's first byte to just past its last. Empty if it has no memory.
struct AddressRange {
  std::uintptr_t begin = 0;
  std::uintptr_t end = 0;
};

bool has_negative_stride(const DLTensor& tensor);

/// Strides must be present and not negative, here and in may_overlap().
AddressRange address_range(const DLTensor& tensor);

/// Whether some byte belongs to both tensors. Views that interleave do not overlap. The answer is
/// exact, except that it is true for strides so irregular that a short search cannot tell.
bool may_overlap(const DLTensor& a, const DLTensor& b);

}  // namespace braze::runtime
