#pragma once

#include <list>
#include <mutex>

#include "api/models/loaded_model.h"
#include "capture/onnx/importer.h"

namespace braze::api {

/// An ONNX model. It is imported and compiled for the first call, and again for any call that the
/// guards of each version refuse.
class ImportedModel final : public LoadedModel {
 public:
  /// A file's inputs must have the shapes that it declares. Inside a model they need not: a loop
  /// changes them, and ONNX Runtime's inference repeats an exporter's mistakes.
  enum class Declared : std::uint8_t { Binding, Hints };

  ImportedModel(capture::OnnxModel model, Options options, Declared shapes = Declared::Binding);

  void prepare(int threads) const override;
  void run(Caller& caller, std::span<const DLTensor> arguments, int threads) const override;

 private:
  using Version = std::shared_ptr<const Runner>;

  [[nodiscard]] capture::OnnxRequest request_for(std::span<const DLTensor> arguments) const;
  /// The most recently used one that takes the arguments, and has not been tried.
  Version find(std::span<const DLTensor> arguments, std::span<const Version> tried) const;
  Version compile(const capture::OnnxRequest& request, int threads) const;

  capture::OnnxModel model_;
  Options options_;
  Declared shapes_;
  std::function<bool(const capture::OnnxNode&)> keeps_precision_;
  mutable std::mutex list_mutex_, compile_mutex_;
  mutable std::list<Version> versions_;
};

}  // namespace braze::api
