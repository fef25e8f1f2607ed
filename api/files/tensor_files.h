#pragma once

#include <iosfwd>
#include <span>
#include <string_view>
#include <vector>

#include "braze/tensor.h"

// The readers copy the elements. They refuse a malformed file as ErrorKind::InvalidArgument.
namespace braze::api {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

Tensor read_npy(std::string_view bytes);
void write_npy(const Tensor& tensor, std::ostream& out);

std::vector<NamedTensor> read_safetensors(std::string_view bytes);
void write_safetensors(std::span<const NamedTensor> tensors, std::ostream& out);

/// A tensor with these elements, which must be as many as the shape says.
Tensor tensor_from_bytes(DType dtype, const std::vector<std::int64_t>& shape,
                         std::string_view elements);
void write_elements(const Tensor& tensor, std::ostream& out);

}  // namespace braze::api
