#pragma once

#include "capture/onnx/call.h"

namespace braze::capture::onnx {

/// Null if the op has none, or none for the node's opset.
const Lowering* find_lowering(const OnnxNode& node);

/// Such as: MatMul "layer_0/query"
std::string describe(const OnnxNode& node);

}  // namespace braze::capture::onnx
