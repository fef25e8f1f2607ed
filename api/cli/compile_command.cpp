#include <array>
#include <fstream>

#include "api/cli/commands.h"
#include "api/compiler/compile.h"
#include "api/models/exporting.h"
#include "api/models/loaded_model.h"
#include "api/models/onnx_file.h"
#include "graph/ir/printer.h"
#include "graph/text/parser.h"
#include "graph/text/text_reader.h"

namespace braze::api {
namespace {

Graph read_graph(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file || std::filesystem::is_directory(path)) {
    fail(ErrorKind::Io, "cannot read the file {:?}", path);
  }
  try {
    std::string text;
    for (std::array<char, 1 << 16> block{}; file && text.size() <= kMaxTextBytes;)
      text.append(block.data(), file.read(block.data(), block.size()).gcount());
    Graph graph = parse_graph(text);
    ensure(!graph.nodes.empty(), "it holds no graph");
    return graph;
  } catch (const Error& error) {
    fail(ErrorKind::InvalidArgument, "{:?}: {}", path, error.what());
  }
}

ModelFile converted(const CommandContext& context) {
  Shapes examples;
  if (!context.inputs.empty()) {
    for (const Tensor& input :
         read_inputs(context.inputs, load_model(context.file, {{"target", "cpu"}})->inputs))
      examples.push_back(input.shape());
  }
  return convert_onnx_file(context.file, examples, context.options);
}

}  // namespace

void compile_graph(const CommandContext& context) {
  // A graph's text may come through a pipe.
  const bool is_onnx = std::filesystem::is_regular_file(context.file) && is_onnx_file(context.file);
  demand(is_onnx || (context.output.empty() && context.inputs.empty()),
         "{:?} is no ONNX file, so it takes no inputs and no --output", context.file);
  if (!context.output.empty()) {
    refuse_overwriting(context.file, context.output);
    return export_model(converted(context), parse_export_options(context.settings), context.output);
  }
  Graph graph = is_onnx ? std::move(converted(context).graphs[0].graph) : read_graph(context.file);
  if (context.emit == "graph") {
    context.out << to_string(graph);
  } else if (context.emit == "loops") {
    context.out << loops_text(std::move(graph), context.options);
  } else {
    context.out << listing(std::move(graph), context.options,
                           context.emit == "source" ? Listing::Source : Listing::Assembly);
  }
}

}  // namespace braze::api
