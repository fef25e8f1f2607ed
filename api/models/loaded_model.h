#pragma once

#include <filesystem>
#include <memory>

#include "api/models/runner.h"
#include "braze/model.h"

namespace braze::api {

/// A model from a file of any kind. Any number of threads may run it.
class LoadedModel {
 public:
  virtual ~LoadedModel() = default;

  std::vector<Port> inputs, outputs;
  std::string calling;  ///< As in ModelFile.
  DLDevice memory{kDLCPU, 0};

  /// Compiles what can be compiled before a call, and packs its weights on `threads`.
  virtual void prepare(int threads) const = 0;
  [[nodiscard]] virtual bool changes(int /*input*/) const { return false; }
  virtual void run(Caller& caller, std::span<const DLTensor> arguments, int threads) const = 0;
};

/// Opens a file from `braze.export`, or an ONNX file.
std::unique_ptr<LoadedModel> load_model(const std::filesystem::path& path,
                                        const Settings& settings);

/// A call from C++. The results are on the GPU only if an argument is.
std::vector<Tensor> call_natively(const LoadedModel& model, std::span<const DLTensor> arguments);

/// Where a model for this target computes.
DLDevice memory_of(const Target& target);

/// Such as "i64[1, ?]", where ? is a dynamic extent.
std::string describe_type(const Port& port);

}  // namespace braze::api
