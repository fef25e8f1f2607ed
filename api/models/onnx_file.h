#pragma once

#include <filesystem>

#include "api/compiler/options.h"
#include "api/files/model_file.h"
#include "capture/onnx/importer.h"

namespace braze::api {

using Shapes = std::vector<std::vector<std::int64_t>>;

/// A library of braze's own, such as "onnx_runtime".
std::filesystem::path library_path(std::string_view name);

/// By its name or its first byte, unless it is a file from `braze.export`.
bool is_onnx_file(const std::filesystem::path& path);

/// Refuses a file that is damaged, or has ops that braze lacks.
capture::OnnxModel read_onnx_file(const std::filesystem::path& path);

/// Refuses an input whose shape is not the declared one.
void check_shapes(const capture::OnnxGraph& graph, const Shapes& shapes);

/// For OnnxRequest: the nodes that `quantize_skip` names, and convolutions. A name that fits no
/// node is an error.
std::function<bool(const capture::OnnxNode&)> unquantized_nodes(const capture::OnnxModel& model,
                                                                const Options& options);

/// Refuses to write a converted model over the file that it comes from.
void refuse_overwriting(const std::filesystem::path& source, const std::filesystem::path& output);

/// One graph for all sizes, tuned for the `examples` of the inputs' shapes, if there are any.
ModelFile convert_onnx_file(const std::filesystem::path& path, const Shapes& examples,
                            const Options& options);

}  // namespace braze::api
