#pragma once

#include <array>
#include <concepts>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "braze/settings.h"
#include "braze/tensor.h"

namespace braze {

namespace api {
class LoadedModel;
}

/// One input or output of a model.
struct Port {
  static constexpr std::int64_t kDynamic = -1;

  std::string name;
  DType dtype = DType::F32;
  std::vector<std::int64_t> shape;
};

/// A model that is ready to run. Any number of threads may call it at once.
class BRAZE_API Model {
 public:
  [[nodiscard]] std::vector<Port> inputs() const;
  [[nodiscard]] std::vector<Port> outputs() const;

  /// Each result is a new row-major tensor.
  [[nodiscard]] std::vector<Tensor> run(std::span<const Tensor> arguments) const;

  template <std::convertible_to<Tensor>... Arguments>
  std::vector<Tensor> operator()(const Arguments&... arguments) const {
    return run(std::array<Tensor, sizeof...(Arguments)>{Tensor(arguments)...});
  }

 private:
  friend Model load(const std::filesystem::path& path, const Settings& settings);
  explicit Model(std::shared_ptr<const api::LoadedModel> loaded) : loaded_(std::move(loaded)) {}

  std::shared_ptr<const api::LoadedModel> loaded_;
};

/// Opens an ONNX file, or one from `braze.export`, which holds code: trust that like a program.
BRAZE_API Model load(const std::filesystem::path& path, const Settings& settings = {});

}  // namespace braze
