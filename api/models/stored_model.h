#pragma once

#include <deque>
#include <filesystem>
#include <memory>

#include "api/files/model_file.h"
#include "api/models/loaded_model.h"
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
class StoredModel final : public LoadedModel {
 public:
  StoredModel(OpenedModel opened, const Settings& settings);

  void prepare(int threads) const override { runner_of(versions_[0], threads); }
  [[nodiscard]] bool changes(int input) const override;
  void run(Caller& caller, std::span<const DLTensor> arguments, int threads) const override;

 private:
  struct Version {
    explicit Version(const ClosedGraph& graph) : closed(graph) {}

    const ClosedGraph& closed;
    ArgumentBinder binder{closed};
    std::mutex mutex;
    std::optional<Runner> runner;
  };

  [[nodiscard]] const ModelFile& file() const { return opened_.file; }
  const Runner& runner_of(Version& version, int threads) const;

  OpenedModel opened_;
  Options options_;
  mutable std::deque<Version> versions_;
};

}  // namespace braze::api
