#include <fstream>
#include <sstream>

#include "api/compile.h"
#include "graph/parser.h"
#include "graph/printer.h"
#include "tools/commands.h"

namespace braze {
namespace {

Graph read_graph(const std::string& path) {
  const std::ifstream file(path, std::ios::binary);
  if (!file || std::filesystem::is_directory(path)) {
    fail(ErrorKind::Io, "cannot read the file {:?}", path);
  }
  try {
    Graph graph = parse_graph((std::ostringstream() << file.rdbuf()).str());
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
  } else if (context.emit == "source") {
    context.out << source_text(std::move(graph), context.options);
  } else {
    context.out << assembly_text(std::move(graph), context.options);
  }
}

}  // namespace braze
