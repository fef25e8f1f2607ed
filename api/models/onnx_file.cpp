#include "api/models/onnx_file.h"

#include <dlfcn.h>
#include <fmt/ranges.h>
#include <fnmatch.h>

#include <algorithm>
#include <sstream>

#include "support/files.h"
#include "support/text.h"

namespace braze::api {

using namespace capture;

namespace {

constexpr char kFirstField = 0x08;  ///< The tag of ModelProto.ir_version.
constexpr std::int64_t kUsualBatch = 2;
constexpr std::int64_t kUsualLength = 128;

const OnnxReader& reader() {
  static const OnnxReader* const opened = [] {
    void* library = dlopen(library_path("onnx_reader").c_str(), RTLD_NOW | RTLD_LOCAL);
    void* entry = library != nullptr ? dlsym(library, "braze_onnx_reader") : nullptr;
    if (entry == nullptr)
      fail(ErrorKind::Io, "braze's ONNX reader cannot be loaded: {}", dlerror());
    return reinterpret_cast<decltype(&braze_onnx_reader)>(entry)();
  }();
  return *opened;
}

/// As in PyTorch, a pattern matches any run of the parts of a node's name or of a weight's.
bool matches(const std::string& pattern, const OnnxNode& node) {
  const auto fits = [&](const std::string& name) {
    std::string parts = "." + lower_case(name) + ".";
    std::ranges::replace(parts, '/', '.');
    return fnmatch(("*." + pattern + ".*").c_str(), parts.c_str(), 0) == 0;
  };
  return fits(node.name) || std::ranges::any_of(node.inputs, [&](const std::string& name) {
           return !name.starts_with('/') && fits(name);
         });
}

OnnxRequest general_request(const OnnxGraph& graph, const Shapes& examples) {
  if (!examples.empty()) check_shapes(graph, examples);
  OnnxRequest request;
  std::map<std::string, std::int64_t> named;
  for (const OnnxPort& port : graph.inputs) {
    const auto* example = examples.empty() ? nullptr : &examples[request.shapes.size()];
    demand(port.shape || example != nullptr, "input {:?} has no shape, so it needs an example",
           port.name);
    auto& shape = request.shapes.emplace_back();
    for (auto [size, name] :
         port.shape.value_or(std::vector<OnnxPort::Extent>(example ? example->size() : 0))) {
      const std::size_t axis = shape.size();
      const std::string own = fmt::format("{}.shape[{}]", port.name, axis);
      const bool is_dynamic = size < 0;
      if (name.empty()) name = own;
      if (is_dynamic) {
        const std::int64_t usual = axis == 0 ? kUsualBatch : kUsualLength;
        const std::int64_t first =
            named.try_emplace(name, example ? (*example)[axis] : usual).first->second;
        size = example ? (*example)[axis] : first;
        if (size != first) name = own;
      }
      shape.push_back({size, is_dynamic && size > 0 ? name : ""});
    }
  }
  return request;
}

}  // namespace

std::filesystem::path library_path(std::string_view name) {
  // It lies beside the JIT's.
  Dl_info jit{};
  dladdr(reinterpret_cast<void*>(&host_isa), &jit);
  return std::filesystem::path(jit.dli_fname).replace_filename(fmt::format("libbraze_{}.so", name));
}

bool is_onnx_file(const std::filesystem::path& path) {
  const MappedFile file(path);
  return !file.bytes().starts_with("braze ") && (lower_case(path.extension().string()) == ".onnx" ||
                                                 file.bytes().starts_with(kFirstField));
}

OnnxModel read_onnx_file(const std::filesystem::path& path) {
  const MappedFile file(path);
  try {
    demand(!file.bytes().starts_with("version https://git-lfs"),
           "it is only a Git LFS pointer; fetch the model with `git lfs pull`");
    OnnxModel model = reader().read(file.bytes(), path);
    check_onnx_support(model);
    return model;
  } catch (const Error& error) {
    fail(error.kind(), "cannot load {:?}: {}", path.string(), error.what());
  }
}

void check_shapes(const OnnxGraph& graph, const Shapes& shapes) {
  std::vector<std::string> names;
  for (const OnnxPort& port : graph.inputs) names.push_back(port.name);
  demand(shapes.size() == names.size(), "the inputs are {}, but {} came", names, shapes.size());
  for (std::size_t k = 0; k < shapes.size(); ++k) {
    const auto& declared = graph.inputs[k].shape;
    if (!declared) continue;
    std::vector<std::string> sizes;
    for (const auto& [size, name] : *declared)
      sizes.push_back(size < 0 ? "?" : std::to_string(size));
    const auto fits = [](const OnnxPort::Extent& wanted, std::int64_t size) {
      return wanted.size < 0 || wanted.size == size;
    };
    demand(std::ranges::equal(*declared, shapes[k], fits),
           "input {:?} has the shape {}, but must have [{}]", names[k], shapes[k],
           fmt::join(sizes, ", "));
  }
}

std::function<bool(const OnnxNode&)> unquantized_nodes(const OnnxModel& model,
                                                       const Options& options) {
  std::string text = options.quantize_skip;
  std::ranges::replace(text, ',', ' ');
  std::istringstream words(text);
  const std::vector<std::string> patterns{std::istream_iterator<std::string>(words), {}};
  for (const std::string& pattern : patterns) {
    // ONNX Runtime hands over parts of a model, which need not have every name.
    demand(model.standard == nullptr ||
               std::ranges::any_of(model.graph.nodes,
                                   [&](const OnnxNode& node) { return matches(pattern, node); }),
           "quantize_skip names {:?}, but the model has no such node", pattern);
  }
  return [patterns](const OnnxNode& node) {
    return node.op.find("Conv") != std::string::npos ||
           std::ranges::any_of(patterns,
                               [&](const std::string& each) { return matches(each, node); });
  };
}

void refuse_overwriting(const std::filesystem::path& source, const std::filesystem::path& output) {
  std::error_code absent;
  demand(!std::filesystem::equivalent(source, output, absent), "{:?} is the ONNX file itself",
         output.string());
}

ModelFile convert_onnx_file(const std::filesystem::path& path, const Shapes& examples,
                            const Options& options) {
  const OnnxModel model = read_onnx_file(path);
  OnnxRequest request = general_request(model.graph, examples);
  request.keeps_precision = unquantized_nodes(model, options);
  ModelFile file;
  for (const OnnxPort& port : model.graph.outputs) file.results.push_back(port.name);
  try {
    file.graphs.push_back(import_onnx(model, request));
  } catch (const Error& error) {
    const auto is_dynamic = [](const auto& shape) {
      return std::ranges::any_of(shape, [](const auto& extent) { return !extent.symbol.empty(); });
    };
    const bool has_guessed = examples.empty() && error.kind() == ErrorKind::InvalidArgument &&
                             std::ranges::any_of(request.shapes, is_dynamic);
    fail(error.kind(), "cannot convert {:?}: {}{}", path.string(), error.what(),
         has_guessed ? ". Its dynamic sizes were guessed, so give example inputs" : "");
  }
  return file;
}

}  // namespace braze::api
