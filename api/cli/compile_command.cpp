#include <array>
#include <fstream>

#include "api/cli/commands.h"
#include "api/compiler/compile.h"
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

}  // namespace

void compile_graph(const CommandContext& context) {
  Graph graph = read_graph(context.file);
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
