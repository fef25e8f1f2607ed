#pragma once

#include <functional>
#include <span>

#include "capture/onnx_reader/model.h"
#include "graph/ir/closed_graph.h"

namespace braze::capture {

std::optional<DType> dtype_of(OnnxType type);

/// What the graph is made for. It also serves other sizes, as far as its guards say.
struct OnnxRequest {
  struct Extent {
    std::int64_t size = 0;
    /// Unless it is empty, the extent is dynamic, and equal to all others of this name.
    std::string symbol = {};
  };

  std::vector<std::vector<Extent>> shapes;  ///< One for each input.
  /// Runs a graph on the call's arguments, and gives its one result, an int64 list. Without it,
  /// sizes that depend on data are refused.
  std::function<std::vector<std::int64_t>(ClosedGraph)> probe = {};
  /// Whether the option `quantize` leaves a node alone.
  std::function<bool(const OnnxNode&)> keeps_precision = {};
};

/// Throws ErrorKind::Unsupported with a list of all the ops that braze lacks, and their nodes.
void check_onnx_support(const OnnxModel& model);

/// The model has passed that check. A node that does not fit its inputs is
/// ErrorKind::InvalidArgument.
ClosedGraph import_onnx(const OnnxModel& model, OnnxRequest request);

/// For a trial with no data: each number that would be read is 1.
std::vector<std::int64_t> probe_with_ones(const ClosedGraph& closed);

/// Whether braze takes a node's op, attributes and dtypes. `alone` has only that node.
bool takes_onnx_node(const OnnxModel& alone);

/// The sorted names of the ops that have a lowering.
std::vector<std::string> lowered_onnx_ops();

}  // namespace braze::capture
