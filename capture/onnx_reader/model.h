#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "braze/visibility.h"

// An ONNX model as the importer takes it, whether it came from a file or from ONNX Runtime.

namespace braze::capture {

/// The values of TensorProto.DataType that braze reads.
enum class OnnxType : int {
  Undefined = 0,
  F32 = 1,
  U8 = 2,
  I8 = 3,
  U16 = 4,
  I16 = 5,
  I32 = 6,
  I64 = 7,
  Bool = 9,
  F16 = 10,
  F64 = 11,
  U32 = 12,
  U64 = 13,
  BF16 = 16,
  U4 = 21,
  I4 = 22,
};

/// 0 for any other value.
constexpr int bits_of(OnnxType type) {
  using enum OnnxType;
  if (type == U4 || type == I4) return 4;
  if (type == U8 || type == I8 || type == Bool) return 8;
  if (type == U16 || type == I16 || type == F16 || type == BF16) return 16;
  if (type == F32 || type == I32 || type == U32) return 32;
  return type == I64 || type == F64 || type == U64 ? 64 : 0;
}

inline constexpr int kMostOnnxAxes = 16;
inline constexpr std::int64_t kMostOnnxElements = std::int64_t{1} << 40;

struct OnnxTensor {
  OnnxType type = OnnxType::Undefined;
  std::vector<std::int64_t> shape;
  std::string_view bytes;  ///< Row-major and aligned. It has none if braze lacks its type.
  std::shared_ptr<const void> owner;
};

struct OnnxGraph;

struct OnnxAttribute {
  /// In a function's body, it stands for an attribute of the call.
  struct Reference {
    std::string name;
  };

  /// std::monostate is any kind that no op here takes.
  std::variant<std::monostate, std::int64_t, double, std::string, std::vector<std::int64_t>,
               std::vector<double>, std::vector<std::string>, OnnxTensor,
               std::shared_ptr<const OnnxGraph>, Reference>
      value;
  std::shared_ptr<const void> source = {};  ///< The reader's own form of it.
};

using OnnxAttributes = std::map<std::string, OnnxAttribute, std::less<>>;

struct OnnxNode {
  std::string name;
  std::string op;  ///< Such as "Add", or with its domain, "com.microsoft.Gelu".
  int opset = 0;
  std::vector<std::string> inputs, outputs;  ///< An absent one has an empty name.
  OnnxAttributes attributes;
};

struct OnnxPort {
  struct Extent {
    std::int64_t size = -1;  ///< Negative if it is dynamic.
    std::string name;
  };

  std::string name;
  OnnxType type = OnnxType::Undefined;  ///< Also that of anything but a tensor.
  std::optional<std::vector<Extent>> shape = {};
};

struct OnnxGraph {
  std::vector<OnnxPort> inputs, outputs;  ///< An input that has an initializer is left out.
  std::map<std::string, OnnxTensor> initializers;
  std::vector<OnnxNode> nodes;  ///< Each comes after those that it reads.
};

struct OnnxFunction {
  OnnxGraph body;
  OnnxAttributes defaults;
};

/// What needs the onnx library. Faults of a file are ErrorKind::InvalidArgument.
class OnnxReader;

struct OnnxModel {
  OnnxGraph graph;
  std::map<std::string, OnnxFunction> functions = {};  ///< By the op that calls each.
  const OnnxReader* standard = nullptr;                ///< It has the standard's functions.
};

class OnnxReader {
 public:
  virtual ~OnnxReader() = default;

  /// `file` is where the bytes came from. External data must lie in its folder.
  [[nodiscard]] virtual OnnxModel read(std::string_view bytes,
                                       const std::filesystem::path& file) const = 0;
  /// Whether the standard defines this node by other ops.
  [[nodiscard]] virtual bool has_function(const OnnxNode& node) const = 0;
  /// That definition. The node holds no Reference.
  [[nodiscard]] virtual OnnxFunction function(const OnnxNode& node,
                                              std::span<const OnnxPort> inputs) const = 0;
};

extern "C" BRAZE_API const OnnxReader* braze_onnx_reader();

}  // namespace braze::capture
