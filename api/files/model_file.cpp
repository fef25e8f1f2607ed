#include "api/files/model_file.h"

#include <fmt/ostream.h>

#include <algorithm>

#include "graph/ir/printer.h"
#include "graph/ir/standard_attention.h"
#include "graph/text/parser.h"
#include "graph/text/text_reader.h"
#include "runtime/arena.h"
#include "runtime/tensor.h"
#include "support/file_format.h"
#include "support/hash.h"
#include "support/json.h"
#include "support/text.h"
#include "support/worker_threads.h"

namespace braze::api {
namespace {

constexpr FileFormat kFormat{"braze model", 3, "a model from braze.export"};
constexpr std::size_t kPage = 4096;
constexpr int kManifestDepth = 5;
constexpr std::int64_t kSeed = -1;

using Texts = std::vector<std::string>;

struct GraphRecord {
  std::string text;
  std::vector<std::pair<std::string, std::string>> guards;
  std::vector<std::tuple<std::string, std::string, std::string, bool>> origins;
  std::vector<int> node_origins;
  std::vector<std::int64_t> weights;  ///< Positions among the blobs.
};

struct Manifest {
  std::string release, calling;
  Texts arguments, results, isas, gpus;
  std::map<std::string, std::string> options;
  std::vector<GraphRecord> graphs;
  std::vector<std::pair<std::uint64_t, std::string>> blobs;
  std::map<std::string, std::int64_t> code;
};

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(GraphRecord, text, guards, origins, node_origins, weights)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Manifest, release, calling, arguments, results, isas, gpus,
                                   options, graphs, blobs, code)

/// Equal blobs, such as tied weights, are stored once.
struct BlobList {
  std::int64_t add(std::string_view blob) {
    const auto [known, is_new] = positions.emplace(digest(blob), blobs.size());
    if (is_new) {
      blobs.push_back(blob);
      records.emplace_back(blob.size(), known->first.hex());
    }
    return known->second;
  }

  std::vector<std::string_view> blobs;
  std::vector<std::pair<std::uint64_t, std::string>> records;
  std::map<Digest, std::int64_t> positions;
};

std::size_t padding_after(std::size_t bytes, std::size_t alignment) { return -bytes % alignment; }

Layout weight_layout(const ClosedGraph& closed, std::size_t weight) {
  const std::size_t input = closed.arguments.size() + weight;
  const TensorType& type = closed.input(input).type;
  const auto is_fixed = [](const Expr& expr) { return expr.as_constant().value_or(-1) >= 0; };
  demand(std::ranges::all_of(type.shape, is_fixed) &&
             std::ranges::all_of(closed.input_strides(input), is_fixed),
         "weight {} has no fixed layout", weight);
  return evaluate_layout(type, closed.input_strides(input), {});
}

GraphRecord record_of(const ClosedGraph& closed, BlobList& blobs) {
  GraphRecord record;
  record.text = to_string(closed.graph);
  for (const auto& [margin, text] : closed.guards)
    record.guards.emplace_back(to_string(margin), text);
  for (const auto& [op, name, location, keeps_precision] : closed.graph.origins)
    record.origins.emplace_back(op, name, location, keeps_precision);
  for (const Node& node : closed.graph.nodes) record.node_origins.push_back(node.origin);
  for (const std::optional<Tensor>& weight : closed.weights) {
    const Layout layout = weight_layout(closed, record.weights.size());
    ensure(!weight || conforms(weight->view(), layout), "a weight is not {}", to_string(layout));
    const auto bytes = static_cast<std::size_t>(layout.byte_span());
    record.weights.push_back(weight ? blobs.add({static_cast<char*>(weight->data()), bytes})
                                    : kSeed);
  }
  return record;
}

Manifest take_manifest(std::string_view& rest) {
  const std::string_view checksum = take_line(rest);
  const std::string_view text = take_line(rest);
  demand(text.size() <= kMaxManifestBytes, "its description is over {}",
         size_text(kMaxManifestBytes));
  demand(checksum == digest(text).hex(), "its description is cut short or damaged");
  std::optional<Manifest> manifest = from_json_text<Manifest>(text, kManifestDepth);
  demand(manifest && !manifest->graphs.empty(), "its description is malformed");
  return std::move(*manifest);
}

std::vector<std::string_view> checked_blobs(const Manifest& manifest, std::string_view file,
                                            std::size_t position) {
  std::vector<std::string_view> blobs;
  for (const auto& [bytes, checksum] : manifest.blobs) {
    position += padding_after(position, blobs.empty() ? kPage : kCacheLine);
    demand(position <= file.size() && bytes <= file.size() - position, "it is cut short");
    blobs.push_back(file.substr(position, bytes));
    position += bytes;
  }
  demand(position == file.size(), "it has {} bytes too many", file.size() - position);
  run_on_workers("checking the model", blobs.size(), [&](std::size_t k) {
    demand(digest(blobs[k]).hex() == manifest.blobs[k].second, "its weights or code are damaged");
  });
  return blobs;
}

/// Version 1 wrote flags where attention now has subgraphs.
std::optional<NodeKind> read_version_1_kind(TextReader& in, std::span<const TensorType> inputs) {
  if (!in.accept("attention")) return std::nullopt;
  return StandardAttention{to_double(in.scalar()),
                           in.boolean(),
                           in.accept("plain"),
                           in.accept("else") ? std::optional(to_double(in.scalar())) : std::nullopt,
                           in.accept("dropout") ? to_double(in.scalar()) : 0,
                           in.accept("gradient")}
      .to_node(inputs);
}

ClosedGraph graph_of(const GraphRecord& record, const Manifest& manifest, int version) {
  ClosedGraph closed{
      version == 1 ? parse_older_graph(record.text, read_version_1_kind) : parse_graph(record.text),
      manifest.arguments,
      {},
      {}};
  Graph& graph = closed.graph;
  demand(graph.inputs.size() == manifest.arguments.size() + record.weights.size() &&
             graph.outputs.size() == manifest.results.size() &&
             graph.nodes.size() == record.node_origins.size(),
         "its description does not fit its graph");
  for (const auto& [op, name, location, keeps_precision] : record.origins)
    graph.origins.push_back({op, name, location, keeps_precision});
  for (std::size_t id = 0; id < graph.nodes.size(); ++id) {
    Node& node = graph.nodes[id];
    node.origin = record.node_origins[id];
    demand(node.origin >= -1 && node.origin < std::ssize(graph.origins) &&
               node.as<node::HostCall>() == nullptr,
           "node {} of its graph is malformed", id);
  }
  for (const auto& [margin, text] : record.guards)
    closed.guards.push_back({parse_expr(margin, static_cast<int>(graph.hints.size())), text});
  return closed;
}

std::optional<Tensor> weight_at(const Layout& layout, std::optional<std::string_view> blob,
                                const std::shared_ptr<const void>& owner) {
  if (!blob) {
    demand(layout.dtype == DType::I64 && layout.sizes.empty(), "a seed is not one int64");
    return std::nullopt;
  }
  try {
    ensure(std::cmp_equal(layout.byte_span(), blob->size()), "it has {} bytes", blob->size());
    return Tensor(view_of(layout, blob->data()), owner);
  } catch (const Error& error) {
    fail(ErrorKind::InvalidArgument, "a weight is malformed: {}", error.what());
  }
}

}  // namespace

void write_model(const ModelFile& model, std::ostream& out) {
  BlobList list;
  Manifest manifest{model.release,
                    model.calling,
                    model.graphs.at(0).arguments,
                    model.results,
                    model.isas,
                    model.gpus,
                    model.options,
                    {},
                    {},
                    {}};
  for (const ClosedGraph& closed : model.graphs) manifest.graphs.push_back(record_of(closed, list));
  for (const auto& [key, object] : model.code) manifest.code[key] = list.add(object);
  manifest.blobs = list.records;
  const std::vector<std::string_view>& blobs = list.blobs;

  const std::string text = to_json_text(manifest);
  demand(text.size() <= kMaxManifestBytes, "the graph's description would be over {}",
         size_text(kMaxManifestBytes));
  const std::string head =
      fmt::format("{}{}\n{}\n", kFormat.first_line(), digest(text).hex(), text);
  out << head;
  std::size_t position = head.size();
  for (std::size_t k = 0; k < blobs.size(); ++k) {
    const std::size_t padding = padding_after(position, k == 0 ? kPage : kCacheLine);
    out << std::string(padding, '\0') << blobs[k];
    position += padding + blobs[k].size();
  }
}

ModelFile read_model(std::string_view bytes, const std::shared_ptr<const void>& owner) {
  std::string_view rest = bytes;
  const int version = kFormat.take_version(rest);
  const Manifest manifest = take_manifest(rest);
  const std::vector<std::string_view> blobs =
      checked_blobs(manifest, bytes, bytes.size() - rest.size());
  const auto blob_at = [&](std::int64_t position) {
    demand(position >= 0 && position < std::ssize(blobs), "it has no blob {}", position);
    return blobs[position];
  };

  ModelFile model{{},
                  manifest.results,
                  manifest.calling,
                  manifest.options,
                  manifest.isas,
                  manifest.gpus,
                  manifest.release};
  const auto quantize = model.options.find("quantize");
  model.has_rounded_weights =
      version > 1 && quantize != model.options.end() && quantize->second != "none";
  for (const GraphRecord& record : manifest.graphs) {
    ClosedGraph& closed = model.graphs.emplace_back(graph_of(record, manifest, version));
    for (const std::int64_t position : record.weights) {
      const auto blob = position == kSeed ? std::nullopt : std::optional(blob_at(position));
      closed.weights.push_back(
          weight_at(weight_layout(closed, closed.weights.size()), blob, owner));
    }
  }
  for (const auto& [key, position] : manifest.code) model.code[key] = blob_at(position);
  return model;
}

}  // namespace braze::api
