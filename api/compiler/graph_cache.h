#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "api/compiler/options.h"

namespace braze::api {

/// Where a host keeps all that it made of one graph or call, under a key of named parts.
class GraphEntry {
 public:
  using Parts = std::map<std::string, std::string>;

  /// `parts` describe the graph and the host. The options and the build are added here.
  GraphEntry(std::string kind, std::string name, Parts parts, const Options& options);

  [[nodiscard]] std::string key() const { return key_.hex(); }

  /// At log level info, a miss says which parts differ from those of the nearest entry.
  [[nodiscard]] std::optional<std::string> load() const;
  /// Counts whether the host has used the entry.
  static void count(bool is_hit);
  /// `details` are for `braze cache show`.
  void save(std::string_view payload, double seconds, Parts details) const;

 private:
  [[nodiscard]] std::string why_missing() const;

  std::string kind_;
  std::string name_;
  Parts parts_;
  cache::Store store_;
  std::string isa_;
  Digest key_;
};

/// Among an entry's details, the parts of its key start with this.
inline constexpr std::string_view kKeyPartPrefix = "key: ";

}  // namespace braze::api
