#pragma once

#include <deque>
#include <filesystem>
#include <memory>

#include "api/files/model_file.h"
#include "api/models/runner.h"
#include "braze/settings.h"
#include "support/files.h"

namespace braze::api {

/// A model's file, mapped and checked, but not compiled.
struct OpenedModel {
  explicit OpenedModel(const std::filesystem::path& path);

  std::shared_ptr<const MappedFile> mapping;
  ModelFile file;
};

/// Each of its graphs is compiled, and its weights packed on `threads`, when first asked for.
class LoadedModel {
 public:
  LoadedModel(OpenedModel opened, const Settings& settings);
  LoadedModel(const LoadedModel&) = delete;
  LoadedModel& operator=(const LoadedModel&) = delete;

  [[nodiscard]] const ModelFile& file() const { return opened_.file; }
  const Runner& general_runner(int threads) const { return runner_of(versions_[0], threads); }
  /// If no graph takes these arguments, it is the general one, which will say why not.
  const Runner& runner_for(std::span<const DLTensor> arguments, int threads) const;

 private:
  struct Version {
    explicit Version(const ClosedGraph& graph) : closed(graph) {}

    const ClosedGraph& closed;
    ArgumentBinder binder{closed};
    std::mutex mutex;
    std::optional<Runner> runner;
  };

  const Runner& runner_of(Version& version, int threads) const;

  OpenedModel opened_;
  Options options_;
  DLDevice memory_;
  mutable std::deque<Version> versions_;
};

}  // namespace braze::api
