#include "capture/onnx/importer.h"
#include "graph/ir/verifier.h"
#include "tests/fuzz/fuzzer.h"

using namespace braze::capture;

void braze::fuzz(const std::string& input) {
  std::optional<graph::ClosedGraph> closed;
  try {
    const OnnxModel model = braze_onnx_reader()->read(input, "tests/fuzz/seeds/model.onnx");
    check_onnx_support(model);
    OnnxRequest request;
    for (const OnnxPort& port : model.graph.inputs) {
      auto& shape = request.shapes.emplace_back();
      for (const auto& [size, name] : port.shape.value_or(std::vector<OnnxPort::Extent>()))
        shape.push_back({size < 0 ? 3 : size, size < 0 ? "n" + name : ""});
    }
    request.probe = probe_with_ones;
    closed = import_onnx(model, request);
  } catch (const Error& error) {
    require(error.kind() != ErrorKind::Internal);
    return;
  }
  verify(closed->graph);
}
