#include "runtime/tensor.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

namespace braze::runtime {
namespace {

bool same_type(DLDataType a, DLDataType b) {
  return a.code == b.code && a.bits == b.bits && a.lanes == b.lanes;
}

[[noreturn]] void too_large(const Layout& layout) {
  fail(ErrorKind::OutOfMemory, "a tensor of {} is too large to allocate", to_string(layout));
}

std::vector<std::int64_t> evaluate_all(std::span<const Expr> list,
                                       std::span<const std::int64_t> symbols) {
  std::vector<std::int64_t> values;
  values.reserve(list.size());
  try {
    for (const Expr& expr : list) values.push_back(expr.evaluate(symbols));
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::Unsupported) throw;
    fail(ErrorKind::OutOfMemory, "a tensor is too large to allocate: {}", error.what());
  }
  return values;
}

}  // namespace

DLDataType to_dlpack(DType dtype) {
  DLDataTypeCode code = is_float(dtype) ? kDLFloat : is_unsigned(dtype) ? kDLUInt : kDLInt;
  if (dtype == DType::Bool || dtype == DType::BF16)
    code = dtype == DType::Bool ? kDLBool : kDLBfloat;
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * byte_size(dtype)), 1};
}

std::optional<DType> from_dlpack(DLDataType dtype) {
  for (int k = static_cast<int>(DType::F64); k >= 0; --k) {
    if (same_type(to_dlpack(static_cast<DType>(k)), dtype)) return static_cast<DType>(k);
  }
  return std::nullopt;
}

bool Layout::empty() const { return std::ranges::find(sizes, 0) != sizes.end(); }

std::int64_t Layout::element_count() const {
  if (empty()) return 0;
  std::int64_t count = 1;
  for (const std::int64_t size : sizes) {
    if (__builtin_mul_overflow(count, size, &count)) too_large(*this);
  }
  return count;
}

std::int64_t Layout::byte_span() const {
  if (empty()) return 0;
  std::int64_t span = 1;
  for (std::size_t k = 0; k < sizes.size(); ++k) {
    std::int64_t reach = 0;
    if (__builtin_mul_overflow(sizes[k] - 1, strides[k], &reach) ||
        __builtin_add_overflow(span, reach, &span)) {
      too_large(*this);
    }
  }
  if (__builtin_mul_overflow(span, byte_size(dtype), &span)) too_large(*this);
  return span;
}

Layout row_major(DType dtype, std::vector<std::int64_t> sizes) {
  demand(std::ranges::none_of(sizes, [](std::int64_t size) { return size < 0; }),
         "a tensor cannot have the shape {}", sizes);
  Layout layout{dtype, std::move(sizes), {}};
  layout.strides.resize(layout.sizes.size());
  std::int64_t stride = 1;
  for (std::size_t k = layout.sizes.size(); k-- > 0;) {
    layout.strides[k] = stride;
    if (__builtin_mul_overflow(stride, layout.sizes[k], &stride)) too_large(layout);
  }
  return layout;
}

Layout layout_of(const DLTensor& tensor) {
  const std::optional<DType> dtype = from_dlpack(tensor.dtype);
  demand(dtype.has_value(), "braze has no dtype with the DLPack code {} and {} bits",
         tensor.dtype.code, tensor.dtype.bits);
  demand(tensor.ndim == 0 || (tensor.ndim > 0 && tensor.shape != nullptr), "a tensor has no shape");
  Layout layout = row_major(*dtype, {tensor.shape, tensor.shape + tensor.ndim});
  if (tensor.strides != nullptr) std::copy_n(tensor.strides, tensor.ndim, layout.strides.begin());
  return layout;
}

DLTensor view_of(const Layout& layout, const void* data, DLDevice memory) {
  return {const_cast<void*>(data),
          memory,
          static_cast<int>(layout.sizes.size()),
          to_dlpack(layout.dtype),
          const_cast<std::int64_t*>(layout.sizes.data()),
          const_cast<std::int64_t*>(layout.strides.data()),
          0};
}

Layout evaluate_layout(const TensorType& type, const Strides& strides,
                       std::span<const std::int64_t> symbols) {
  ensure(strides.size() == type.shape.size(), "a tensor needs one stride for each axis");
  Layout layout{type.dtype, evaluate_all(type.shape, symbols), evaluate_all(strides, symbols)};
  if (std::ranges::any_of(layout.sizes, [](std::int64_t size) { return size < 0; })) {
    fail(ErrorKind::Runtime, "a tensor would have a negative size: {}", layout.sizes);
  }
  return layout;
}

bool conforms(const DLTensor& tensor, const Layout& layout, DLDevice memory) {
  const int rank = static_cast<int>(layout.sizes.size());
  const bool is_there =
      tensor.device.device_type == memory.device_type &&
      (memory.device_type == kDLCPU || tensor.device.device_id == memory.device_id);
  if (!is_there || tensor.ndim != rank || !same_type(tensor.dtype, to_dlpack(layout.dtype))) {
    return false;
  }
  bool empty = false;
  bool same_strides = true;
  std::uint64_t dense = 1;  // Null strides mean row-major.
  for (int k = rank - 1; k >= 0; --k) {
    const std::int64_t size = layout.sizes[k];
    if (tensor.shape[k] != size) return false;
    const auto stride = tensor.strides ? tensor.strides[k] : static_cast<std::int64_t>(dense);
    empty |= size == 0;
    same_strides &= size == 1 || stride == layout.strides[k];
    dense *= size;
  }
  return empty || (same_strides && tensor.data != nullptr);
}

void require_conforming(int input, const DLTensor& tensor, const Layout& layout, DLDevice memory) {
  if (conforms(tensor, layout, memory)) return;
  fail(ErrorKind::InvalidArgument, "input {} is {}, but was compiled as {}", input,
       to_string(tensor), to_string(layout));
}

std::string to_string(const Layout& layout) {
  return fmt::format("{}{} with strides {}", dtype_name(layout.dtype), layout.sizes,
                     layout.strides);
}

std::string to_string(const DLTensor& tensor) {
  const std::optional<DType> dtype = from_dlpack(tensor.dtype);
  const auto rank = static_cast<std::size_t>(std::max(tensor.ndim, 0));
  std::string text =
      fmt::format("{}{}", dtype ? dtype_name(*dtype) : "unknown", std::span(tensor.shape, rank));
  if (tensor.strides) text += fmt::format(" with strides {}", std::span(tensor.strides, rank));
  if (tensor.device.device_type != kDLCPU) text += " on another device";
  if (tensor.data == nullptr) text += " and no data";
  return text;
}

}  // namespace braze::runtime
