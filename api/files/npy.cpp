#include <fmt/ranges.h>

#include <array>
#include <cstring>
#include <ostream>
#include <regex>

#include "api/files/tensor_files.h"
#include "runtime/tensor.h"
#include "support/json.h"

namespace braze::api {
namespace {

/// In the order of DType. NumPy has no bfloat16.
constexpr std::array<std::string_view, 13> kCodes = {"b1", "i1", "i2", "i4", "i8", "u1", "u2",
                                                     "u4", "u8", "f2", "",   "f4", "f8"};
constexpr std::size_t kAlignment = 64;
constexpr std::size_t kVersionBytes = 2;

constexpr std::uint32_t kMaxHeaderBytes = 10'000;  // As in NumPy.

struct Header {
  nlohmann::json descr;
  bool fortran_order = false;
  std::vector<std::int64_t> shape;
};

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Header, descr, fortran_order, shape)

/// The header is a Python dict, which differs from JSON only in its spelling.
std::optional<Header> read_header(std::string text) {
  for (const auto& [python, json] : {std::pair("'", "\""),
                                     {"\\(", "["},
                                     {"\\)", "]"},
                                     {", *([\\]}])", "$1"},
                                     {"True", "true"},
                                     {"False", "false"}})
    text = std::regex_replace(text, std::regex(python), json);
  return from_json_text<Header>(text, 4);
}

DType dtype_of(const nlohmann::json& descr) {
  for (std::size_t k = 0; k < kCodes.size(); ++k) {
    for (const char order : {'<', '|', '='}) {
      if (!kCodes[k].empty() && descr == fmt::format("{}{}", order, kCodes[k]))
        return static_cast<DType>(k);
    }
  }
  fail(ErrorKind::InvalidArgument,
       "its dtype, {:.40}, is not a little-endian bool, integer or float", to_json_text(descr));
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
  demand(length <= kMaxHeaderBytes, "its header is over {} bytes", kMaxHeaderBytes);
  std::optional<Header> header = read_header(std::string(take(length)));
  demand(header.has_value(), "its header is malformed");

  const DType dtype = dtype_of(header->descr);
  std::vector<std::int64_t>& shape = header->shape;
  if (!header->fortran_order) return tensor_from_bytes(dtype, shape, bytes);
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
