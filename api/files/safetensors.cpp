#include <array>
#include <cstring>
#include <ostream>

#include "api/files/tensor_files.h"
#include "graph/ir/dtype.h"
#include "support/error.h"
#include "support/json.h"

namespace braze::api {
namespace {

/// In the order of DType.
constexpr std::array<std::string_view, 13> kNames = {
    "BOOL", "I8", "I16", "I32", "I64", "U8", "U16", "U32", "U64", "F16", "BF16", "F32", "F64"};
constexpr std::string_view kMetadata = "__metadata__";
constexpr std::uint64_t kMaxHeaderBytes = 100'000'000;
constexpr int kHeaderDepth = 3;

struct Record {
  std::string dtype;
  std::vector<std::int64_t> shape;
  std::pair<std::uint64_t, std::uint64_t> data_offsets;
};

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Record, dtype, shape, data_offsets)

}  // namespace

std::vector<NamedTensor> read_safetensors(std::string_view bytes) {
  std::uint64_t length = 0;
  demand(bytes.size() > sizeof length && bytes[sizeof length] == '{',
         "it is neither a .npy nor a safetensors file");
  std::memcpy(&length, bytes.data(), sizeof length);
  bytes.remove_prefix(sizeof length);
  demand(length <= std::min(bytes.size(), kMaxHeaderBytes), "its header is cut short or too long");
  auto header =
      from_json_text<std::map<std::string, nlohmann::json>>(bytes.substr(0, length), kHeaderDepth);
  demand(header.has_value(), "its header is malformed");
  header->erase(std::string(kMetadata));
  bytes.remove_prefix(length);

  std::vector<NamedTensor> tensors;
  std::uint64_t unread = bytes.size();  // Overlapping tensors could ask for any amount of memory.
  for (const auto& [name, entry] : *header) {
    const auto record = from_json_text<Record>(to_json_text(entry), kHeaderDepth);
    demand(record.has_value(), "its tensor {:?} is malformed", name);
    const auto* found = std::ranges::find(kNames, record->dtype);
    demand(found != kNames.end(), "braze has no dtype {:?}", record->dtype);
    const auto [begin, end] = record->data_offsets;
    demand(begin <= end && end <= bytes.size() && end - begin <= unread,
           "its tensor {:?} is cut short or overlaps another", name);
    unread -= end - begin;
    tensors.push_back({name, tensor_from_bytes(static_cast<DType>(found - kNames.begin()),
                                               record->shape, bytes.substr(begin, end - begin))});
  }
  return tensors;
}

void write_safetensors(std::span<const NamedTensor> tensors, std::ostream& out) {
  // With the widest first, each is aligned.
  std::vector<NamedTensor> ordered(tensors.begin(), tensors.end());
  std::ranges::stable_sort(ordered, std::greater(),
                           [](const NamedTensor& each) { return byte_size(each.tensor.dtype()); });
  nlohmann::json header = nlohmann::json::object();
  std::uint64_t end = 0;
  for (const auto& [name, tensor] : ordered) {
    demand(name != kMetadata && !header.contains(name), "the name {:?} is taken", name);
    const std::uint64_t begin = end;
    end += tensor.element_count() * byte_size(tensor.dtype());
    header[name] = Record{std::string(kNames.at(static_cast<std::size_t>(tensor.dtype()))),
                          tensor.shape(),
                          {begin, end}};
  }
  std::string text = to_json_text(header);
  text.append(-text.size() % sizeof(std::uint64_t), ' ');
  const std::uint64_t length = text.size();
  out.write(reinterpret_cast<const char*>(&length), sizeof length) << text;
  for (const NamedTensor& each : ordered) write_elements(each.tensor, out);
}

}  // namespace braze::api
