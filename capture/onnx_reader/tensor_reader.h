#pragma once

#include <onnx/onnx_pb.h>

#include "capture/onnx_reader/model.h"
#include "support/files.h"

namespace braze::capture {

/// Finds the elements of a model's tensors, wherever it keeps them.
class TensorReader {
 public:
  /// `owner` keeps the tensors' messages alive.
  TensorReader(std::shared_ptr<const void> owner, std::filesystem::path model)
      : owner_(std::move(owner)), model_(std::move(model)) {}

  OnnxTensor read(const ::onnx::TensorProto& proto);

 private:
  void find_external(const ::onnx::TensorProto& proto, std::size_t bytes, OnnxTensor& tensor);
  [[nodiscard]] std::filesystem::path confined(const std::string& location) const;

  std::shared_ptr<const void> owner_;
  std::filesystem::path model_;
  std::map<std::filesystem::path, std::shared_ptr<const MappedFile>> files_;
  std::size_t unclaimed_ = 0;  ///< The bytes of those files that no tensor has had copied yet.
};

}  // namespace braze::capture
