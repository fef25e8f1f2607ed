#include <fmt/ranges.h>

#include <array>
#include <charconv>
#include <cstring>
#include <ostream>

#include "api/files/tensor_files.h"
#include "runtime/tensor.h"
#include "support/text.h"

namespace braze::api {
namespace {

/// In the order of DType. NumPy has no bfloat16.
constexpr std::array<std::string_view, 13> kCodes = {"b1", "i1", "i2", "i4", "i8", "u1", "u2",
                                                     "u4", "u8", "f2", "",   "f4", "f8"};
constexpr std::size_t kAlignment = 64;
constexpr std::size_t kVersionBytes = 2;

/// The header is a Python dict. This is all that follows a key's colon.
std::string_view value_of(std::string_view header, std::string_view key) {
  const std::size_t colon = header.find(':', header.find(key));
  demand(colon != std::string_view::npos, "its header has no {}", key);
  return trimmed(header.substr(colon + 1));
}

DType read_dtype(std::string_view value) {
  const std::string_view quoted = value.substr(0, value.find_first_of("'\"", 1));
  const std::string_view code = quoted.substr(std::min<std::size_t>(2, quoted.size()));
  const auto* found = std::ranges::find(kCodes, code);
  demand(!code.empty() && found != kCodes.end() && quoted[1] != '>',
         "its dtype, {:?}, is not a little-endian bool, integer or float",
         quoted.substr(std::min<std::size_t>(1, quoted.size()), 20));
  return static_cast<DType>(found - kCodes.begin());
}

std::vector<std::int64_t> read_shape(std::string_view value) {
  std::vector<std::int64_t> shape;
  for (char before = '('; !value.starts_with(')') || before == '('; before = ',') {
    demand(value.starts_with(before), "its shape is malformed");
    value = trimmed(value.substr(1));
    if (value.starts_with(')')) break;
    const auto [end, error] = std::from_chars(value.begin(), value.end(), shape.emplace_back());
    demand(error == std::errc(), "its shape is malformed");
    value = trimmed({end, value.end()});
  }
  return shape;
}

}  // namespace

Tensor read_npy(std::string_view bytes) {
  const auto take = [&](std::size_t count) {
    demand(count <= bytes.size(), "it is cut short");
    return std::exchange(bytes, bytes.substr(count)).substr(0, count);
  };
  take(kNpyMagic.size());
  const int version = take(kVersionBytes)[0];
  demand(version >= 1 && version <= 3, "it has version {} of the .npy format", version);
  const std::string_view length_bytes = take(version == 1 ? 2 : 4);
  std::uint32_t length = 0;
  std::memcpy(&length, length_bytes.data(), length_bytes.size());
  const std::string_view header = take(length);

  const DType dtype = read_dtype(value_of(header, "descr"));
  std::vector<std::int64_t> shape = read_shape(value_of(header, "shape"));
  if (!value_of(header, "fortran_order").starts_with("True"))
    return tensor_from_bytes(dtype, shape, bytes);
  std::ranges::reverse(shape);
  const auto reversed = std::make_shared<Tensor>(tensor_from_bytes(dtype, shape, bytes));
  Layout layout = layout_of(reversed->view());
  std::ranges::reverse(layout.sizes);
  std::ranges::reverse(layout.strides);
  return {view_of(layout, reversed->data()), reversed};
}

void write_npy(const Tensor& tensor, std::ostream& out) {
  const std::string_view code = kCodes.at(static_cast<std::size_t>(tensor.dtype()));
  demand(!code.empty(), "a .npy file cannot hold bfloat16; use .safetensors");
  std::string header =
      fmt::format("{{'descr': '<{}', 'fortran_order': False, 'shape': ({}{})}}", code,
                  fmt::join(tensor.shape(), ", "), tensor.shape().size() == 1 ? "," : "");
  std::uint16_t length = 0;
  header.append(
      -(kNpyMagic.size() + kVersionBytes + sizeof length + header.size() + 1) % kAlignment, ' ');
  length = header.size() + 1;
  out << kNpyMagic << '\1' << '\0';
  out.write(reinterpret_cast<const char*>(&length), sizeof length) << header << '\n';
  write_elements(tensor, out);
}

}  // namespace braze::api
