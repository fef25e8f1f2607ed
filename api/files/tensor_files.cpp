#include "api/files/tensor_files.h"

#include <fmt/ranges.h>

#include <ostream>

#include "runtime/owned_tensor.h"
#include "support/files.h"
#include "support/text.h"

namespace braze {

using namespace api;

namespace {

constexpr std::size_t kMostAxes = 64;

}  // namespace

Tensor api::tensor_from_bytes(DType dtype, const std::vector<std::int64_t>& shape,
                              std::string_view elements) {
  demand(shape.size() <= kMostAxes, "a tensor has over {} axes", kMostAxes);
  std::int64_t room = byte_size(dtype);
  for (const std::int64_t size : shape) {
    demand(size >= 0 && !__builtin_mul_overflow(room, std::max<std::int64_t>(size, 1), &room),
           "a tensor has the shape {}", shape);
  }
  const std::int64_t bytes = std::ranges::count(shape, 0) > 0 ? 0 : room;
  demand(std::cmp_equal(bytes, elements.size()), "a tensor of {}{} has {} bytes, not {}",
         dtype_name(dtype), shape, elements.size(), bytes);
  demand(dtype != DType::Bool ||
             elements.find_first_not_of(std::string_view("\0\1", 2)) == std::string_view::npos,
         "a bool is neither 0 nor 1");
  Tensor tensor = Tensor::empty(dtype, shape);
  std::ranges::copy(elements, static_cast<char*>(tensor.data()));
  return tensor;
}

void api::write_elements(const Tensor& tensor, std::ostream& out) {
  const Layout layout = row_major(tensor.dtype(), tensor.shape());
  const Tensor dense = conforms(tensor.view(), layout) ? tensor : row_major_copy(tensor.view());
  out.write(static_cast<const char*>(dense.data()), layout.byte_span());
}

std::vector<NamedTensor> read_tensors(const std::filesystem::path& path) {
  const MappedFile file(path);
  try {
    if (file.bytes().starts_with(kNpyMagic)) return {{"", read_npy(file.bytes())}};
    return read_safetensors(file.bytes());
  } catch (const Error& error) {
    fail(error.kind(), "cannot read {:?}: {}", path.string(), error.what());
  }
}

void write_tensors(const std::filesystem::path& path, std::span<const NamedTensor> tensors) {
  const std::string ending = lower_case(path.extension().string());
  demand(ending == ".npy" || ending == ".safetensors",
         "cannot write {:?}: it ends in neither .npy nor .safetensors", path.string());
  demand(ending != ".npy" || tensors.size() == 1,
         "cannot write {} tensors to {:?}, which holds one; use .safetensors", tensors.size(),
         path.string());
  replace_file(path, [&](std::ostream& out) {
    ending == ".npy" ? write_npy(tensors[0].tensor, out) : write_safetensors(tensors, out);
  });
}

}  // namespace braze
