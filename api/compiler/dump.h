#pragma once

#include <filesystem>
#include <functional>
#include <string>

namespace braze::api {

/// Writes the stages of one compilation to a new folder inside `parent`, unless that is empty.
class Dump {
 public:
  explicit Dump(const std::filesystem::path& parent);

  /// Calls `text` only if there is a folder.
  void write(const std::string& file, const std::function<std::string()>& text) const;

 private:
  std::filesystem::path folder_;
};

}  // namespace braze::api
