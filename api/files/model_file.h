#pragma once

#include <iosfwd>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "graph/ir/closed_graph.h"

// A model file is a line "braze model VERSION", a line with the checksum of the next, a line of
// JSON, and then blobs: the weights and the code. The first starts on a page, and each on a cache
// line. The JSON has each blob's size and checksum.

namespace braze::api {

inline constexpr std::size_t kMaxManifestBytes = 1 << 28;

struct ModelFile {
  /// The general graph, then any for sizes that it refuses. They take and give the same tensors.
  std::vector<ClosedGraph> graphs;
  std::vector<std::string> results;  ///< The names of the graph's outputs.
  std::string calling;  ///< How Python nests arguments and results, unless they are flat.
  std::map<std::string, std::string> options = {};  ///< Those that shaped the code.
  std::vector<std::string> isas = {};  ///< What there is code for: x86 levels, GPU targets.
  std::vector<std::string> gpus = {};
  std::string release = {};
  bool has_rounded_weights = false;  ///< Only set by reading: the originals are not in the file.
  std::map<std::string, std::string> code = {};  ///< By the keys that the cache would use.
};

void write_model(const ModelFile& model, std::ostream& out);

/// The weights point into `bytes`, and share `owner`. A file that is damaged or of a newer
/// version is ErrorKind::InvalidArgument.
ModelFile read_model(std::string_view bytes, const std::shared_ptr<const void>& owner);

}  // namespace braze::api
