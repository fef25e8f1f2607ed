#include "capture/onnx_reader/tensor_reader.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cstring>

#include "support/error.h"

namespace braze::capture {
namespace {

namespace fs = std::filesystem;
using ::onnx::TensorProto;

std::int64_t element_count(const TensorProto& proto) {
  std::int64_t count = 1;
  for (const std::int64_t size : proto.dims()) {
    demand(proto.dims_size() <= kMostOnnxAxes && size >= 0 &&
               std::max<std::int64_t>(size, 1) <= kMostOnnxElements / count,
           "tensor {:?} has the shape {}", proto.name(), proto.dims());
    count *= std::max<std::int64_t>(size, 1);
  }
  return std::ranges::count(proto.dims(), 0) > 0 ? 0 : count;
}

void own(OnnxTensor& tensor, std::string bytes) {
  const auto held = std::make_shared<const std::string>(std::move(bytes));
  tensor.bytes = *held;
  tensor.owner = held;
}

/// The low `width` bytes of each number.
template <class Field>
std::string narrowed(const Field& numbers, std::size_t width) {
  std::string bytes(numbers.size() * width, '\0');
  for (int k = 0; k < numbers.size(); ++k) std::memcpy(&bytes[k * width], &numbers[k], width);
  return bytes;
}

std::string typed_data(const TensorProto& proto, OnnxType type) {
  const std::size_t width = std::max(bits_of(type) / 8, 1);
  if (type == OnnxType::F32) return narrowed(proto.float_data(), width);
  if (type == OnnxType::F64) return narrowed(proto.double_data(), width);
  if (type == OnnxType::I64) return narrowed(proto.int64_data(), width);
  if (type == OnnxType::U32 || type == OnnxType::U64) return narrowed(proto.uint64_data(), width);
  return narrowed(proto.int32_data(), width);
}

bool lies_in(const fs::path& file, const fs::path& folder) {
  return std::ranges::mismatch(folder, file).in1 == folder.end();
}

}  // namespace

OnnxTensor TensorReader::read(const TensorProto& proto) {
  OnnxTensor tensor{static_cast<OnnxType>(proto.data_type()),
                    {proto.dims().begin(), proto.dims().end()},
                    proto.raw_data(),
                    owner_};
  const std::size_t bytes = (element_count(proto) * bits_of(tensor.type) + 7) / 8;
  if (bytes == 0) {
    tensor.bytes = {};
  } else if (proto.data_location() == TensorProto::EXTERNAL) {
    find_external(proto, bytes, tensor);
  } else if (!proto.has_raw_data()) {
    own(tensor, typed_data(proto, tensor.type));
  }
  demand(tensor.bytes.size() == bytes, "tensor {:?} has {} bytes, but its shape {} needs {}",
         proto.name(), tensor.bytes.size(), tensor.shape, bytes);
  const auto is_flag = [](char byte) { return byte == 0 || byte == 1; };
  demand(tensor.type != OnnxType::Bool || std::ranges::all_of(tensor.bytes, is_flag),
         "tensor {:?} holds a bool that is neither 0 nor 1", proto.name());
  return tensor;
}

void TensorReader::find_external(const TensorProto& proto, std::size_t bytes, OnnxTensor& tensor) {
  std::map<std::string, std::string> entries;
  for (const auto& entry : proto.external_data()) entries[entry.key()] = entry.value();
  const auto number = [&](const std::string& key, std::size_t value) {
    const std::string text = entries.contains(key) ? entries[key] : std::to_string(value);
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    demand(error == std::errc() && *end == '\0', "tensor {:?} has the {} {:?}", proto.name(), key,
           text);
    return value;
  };
  const fs::path path = confined(entries["location"]);
  std::shared_ptr<const MappedFile>& file = files_[path];
  if (!file) {
    file = std::make_shared<const MappedFile>(path);
    unclaimed_ += 2 * file->bytes().size();  // Tied weights may share theirs.
  }
  const std::size_t offset = number("offset", 0), length = number("length", bytes);
  demand(offset <= file->bytes().size() && length <= file->bytes().size() - offset,
         "tensor {:?} lies past the end of {:?}, which may be cut short", proto.name(),
         entries["location"]);
  tensor.bytes = file->bytes().substr(offset, length);
  tensor.owner = file;
  if (offset % std::max(bits_of(tensor.type) / 8, 1) == 0) return;
  demand(length <= unclaimed_, "too many tensors overlap in {:?}", entries["location"]);
  unclaimed_ -= length;
  own(tensor, std::string(tensor.bytes));
}

fs::path TensorReader::confined(const std::string& location) const {
  const fs::path relative = fs::path(location).lexically_normal();
  const auto require = [&](bool is_inside) {
    demand(is_inside, "its external data {:?} is not in its own folder", location);
  };
  require(!relative.empty() && relative.is_relative() && *relative.begin() != ".." &&
          location.find('\0') == std::string::npos);
  std::error_code error;
  const fs::path folder = fs::absolute(model_, error).parent_path();
  fs::path file = fs::canonical(folder / relative, error);
  if (error)
    fail(ErrorKind::Io, "cannot read its external data {:?}: {}", location, error.message());
  // In a hub's cache, the model and its data are both links into one other folder.
  require(lies_in(file, fs::canonical(folder)) ||
          lies_in(file, fs::canonical(model_).parent_path()));
  return file;
}

}  // namespace braze::capture
