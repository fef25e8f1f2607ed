#pragma once

#include "capture/onnx_reader/model.h"

namespace braze::capture {

/// Drops the nodes that no output needs, and puts each of the others after those that it reads.
/// ONNX demands that order, but some tools do not write it.
void sort_nodes(OnnxGraph& graph);

}  // namespace braze::capture
