#include "runtime/owned_tensor.h"

#include <fmt/ranges.h>

#include <cstdlib>
#include <cstring>

#include "runtime/arena.h"

namespace braze {

using namespace runtime;

namespace {

void copy_from_axis(std::size_t axis, char* to, const Layout& target, const char* from,
                    const Layout& source) {
  const std::int64_t width = byte_size(target.dtype);
  const std::size_t axes_left = target.sizes.size() - axis;
  if (axes_left == 0) {
    std::memcpy(to, from, width);
  } else if (axes_left == 1 && target.strides[axis] == 1 && source.strides[axis] == 1) {
    std::memcpy(to, from, target.sizes[axis] * width);
  } else {
    for (std::int64_t k = 0; k < target.sizes[axis]; ++k) {
      copy_from_axis(axis + 1, to + k * target.strides[axis] * width, target,
                     from + k * source.strides[axis] * width, source);
    }
  }
}

}  // namespace

struct Tensor::Shared {
  Layout layout;
  std::shared_ptr<const void> owner;
  DLTensor view{};
};

Tensor::Tensor(const DLTensor& view, std::shared_ptr<const void> owner) {
  auto shared = std::make_shared<Shared>(Shared{layout_of(view), std::move(owner)});
  demand(view.data != nullptr || shared->layout.empty(), "a tensor has no data");
  shared->view = view_of(shared->layout, data_of(view), view.device);
  shared_ = std::move(shared);
}

Tensor Tensor::empty(DType dtype, std::vector<std::int64_t> shape) {
  return allocate_tensor(row_major(dtype, std::move(shape)));
}

Tensor Tensor::from_dlpack(DLManagedTensorVersioned* managed) {
  demand(managed != nullptr, "a DLPack tensor is null");
  const std::shared_ptr<DLManagedTensorVersioned> owner(managed, [](auto* self) {
    if (self->deleter != nullptr) self->deleter(self);
  });
  demand(managed->version.major == DLPACK_MAJOR_VERSION, "braze reads DLPack {}, not {}",
         DLPACK_MAJOR_VERSION, managed->version.major);
  return {managed->dl_tensor, owner};
}

DLManagedTensorVersioned* Tensor::to_dlpack() const {
  const auto deleter = [](DLManagedTensorVersioned* self) {
    delete static_cast<Tensor*>(self->manager_ctx);
    delete self;
  };
  return new DLManagedTensorVersioned{
      {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION}, new Tensor(*this), deleter, 0, view()};
}

const DLTensor& Tensor::view() const { return shared_->view; }
DType Tensor::dtype() const { return shared_->layout.dtype; }
const std::vector<std::int64_t>& Tensor::shape() const { return shared_->layout.sizes; }
const std::vector<std::int64_t>& Tensor::strides() const { return shared_->layout.strides; }
std::int64_t Tensor::element_count() const { return shared_->layout.element_count(); }

void Tensor::require_elements(DType dtype, std::int64_t count) const {
  demand(count == element_count() && conforms(view(), row_major(dtype, shape())),
         "a tensor of {} is not {} elements of {} in a row", to_string(view()), count,
         dtype_name(dtype));
}

Tensor runtime::allocate_tensor(const Layout& layout, const Device* device) {
  const std::int64_t bytes = aligned_size(std::max<std::int64_t>(layout.byte_span(), 1));
  if (device != nullptr) {
    const std::shared_ptr<std::byte> memory = device->allocate(bytes);
    return {view_of(layout, memory.get(), device->memory()), memory};
  }
  const std::shared_ptr<void> memory(std::aligned_alloc(kCacheLine, bytes), std::free);
  if (!memory) fail(ErrorKind::OutOfMemory, "cannot allocate a tensor of {}", to_string(layout));
  return {view_of(layout, memory.get()), memory};
}

void runtime::copy_elements(const DLTensor& to, const DLTensor& from) {
  demand(to.device.device_type == kDLCPU && from.device.device_type == kDLCPU,
         "a tensor of {} cannot be rearranged outside host memory", to_string(from));
  const Layout target = layout_of(to);
  if (target.empty()) return;
  copy_from_axis(0, static_cast<char*>(data_of(to)), target,
                 static_cast<const char*>(data_of(from)), layout_of(from));
}

Tensor runtime::row_major_copy(const DLTensor& tensor) {
  Layout layout = layout_of(tensor);
  Tensor copy = Tensor::empty(layout.dtype, std::move(layout.sizes));
  copy_elements(copy.view(), tensor);
  return copy;
}

}  // namespace braze
