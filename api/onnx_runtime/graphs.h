#pragma once

#include <onnxruntime_cxx_api.h>

#include "capture/onnx_reader/model.h"

namespace braze::api {

/// The nodes of `graph` that braze takes, in groups that can each run as one node.
std::vector<std::vector<Ort::ConstNode>> claimed_groups(Ort::ConstGraph graph);

/// The graph of a fused node, with a copy of its constants.
capture::OnnxModel model_of(Ort::ConstGraph graph, Ort::ConstNode fused);

}  // namespace braze::api
