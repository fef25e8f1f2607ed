#include <dlfcn.h>

#include <cstdlib>
#include <nlohmann/json.hpp>
#include <regex>

#include "codegen_gpu/driver/cuda/cuda.h"
#include "codegen_gpu/driver/runtime_compiler.h"
#include "support/error.h"

namespace braze::codegen_gpu {
namespace {

namespace fs = std::filesystem;

LibrarySearch nvrtc_search() {
  LibrarySearch search{
      {},
      {".13", ".12", ""},
      "use a CUDA build of PyTorch, or install CUDA 12 or later and set CUDA_HOME"};
  // PyTorch's wheels keep it beside the runtime for CUDA 13, and in a package of its own for 12.
  if (const fs::path folder = loaded_copy("cudart").parent_path(); !folder.empty())
    search.folders = {folder, folder / "../../cuda_nvrtc/lib"};
  if (const char* root = std::getenv("CUDA_HOME"); root != nullptr && *root != '\0')
    search.folders.push_back(fs::path(root) / "lib64");
  search.folders.insert(search.folders.end(), {"", "/usr/local/cuda/lib64"});
  return search;
}

struct Nvrtc {
  Nvrtc() {
    int (*const read_version)(int*, int*) = compiler.library()["nvrtcVersion"];
    read_version(&version.first, &version.second);
    if (version.first < 12) {
      fail(ErrorKind::Unsupported, "{} is NVRTC {}; {}", compiler.library().path().string(),
           version.first, nvrtc_search().advice);
    }
    // NVRTC opens this by its name alone, and a wheel's folder is not on the loader's path.
    const std::string builtins =
        fmt::format("libnvrtc-builtins.so.{}.{}", version.first, version.second);
    dlopen((compiler.library().path().parent_path() / builtins).c_str(), RTLD_NOW | RTLD_LOCAL);
  }

  [[nodiscard]] std::vector<std::string> options_for(const Architecture& architecture) const {
    // Without contraction, a value that is computed twice has the same bits both times.
    std::vector<std::string> options = {"--gpu-architecture=" + architecture.id,
                                        "--std=c++20",
                                        "--fmad=false",
                                        "-default-device",
                                        "--device-int128",
                                        "--ptxas-options=-v",
                                        "-w"};
    // A hit in its own cache would leave no log, and braze has a cache.
    if (version >= std::pair(12, 9)) options.emplace_back("--no-cache");
    return options;
  }

  RuntimeCompiler compiler{"nvrtc", nvrtc_search()};
  std::pair<int, int> version;
};

const Nvrtc& nvrtc() {
  static const Nvrtc loaded;
  return loaded;
}

/// A compiled program is a MessagePack list, with these three strings of bytes for each kernel.
enum Part : std::uint8_t { kLog, kPtx, kCubin };

std::vector<std::string> parts_of(std::string_view object, Part part) {
  std::vector<std::string> parts;
  for (const nlohmann::json& kernel : nlohmann::json::from_msgpack(object))
    parts.push_back(kernel.at(part));
  return parts;
}

std::optional<Resources> resources_in(const std::string& log) {
  static const std::regex form(R"(properties for kernel_\d+\n\D*(\d+) bytes stack frame, )"
                               R"((\d+) bytes spill stores.*\n.*Used (\d+) registers)");
  std::smatch used;
  if (!std::regex_search(log, used, form)) return std::nullopt;
  return Resources{std::stoi(used[3]), (std::stoi(used[2]) + 3) / 4, std::stoi(used[1])};
}

class CudaDriver final : public Driver {
 public:
  [[nodiscard]] std::string_view name() const override { return "cuda"; }
  [[nodiscard]] DLDeviceType memory_type() const override { return kDLCUDA; }
  [[nodiscard]] Architecture architecture(std::string_view id) const override {
    return cuda::architecture_named(id);
  }
  [[nodiscard]] std::shared_ptr<const Gpu> open(const GpuRequest& request) const override {
    return open_card(*this, cuda::api(), request);
  }

  [[nodiscard]] std::string compiler() const override { return nvrtc().compiler.library().path(); }
  [[nodiscard]] std::string fingerprint(const Architecture& architecture) const override {
    return nvrtc().compiler.fingerprint(nvrtc().options_for(architecture));
  }
  [[nodiscard]] std::string compile(const GpuProgram& program,
                                    const Architecture& architecture) const override {
    // NVRTC reads the prelude in a moment, so each kernel is a program, and they use all cores.
    std::vector<std::string> sources;
    for (const std::string& kernel : program.kernels) sources.push_back(program.prelude + kernel);
    const std::vector<std::string> outputs = {"ProgramLog", "PTX", "CUBIN"};
    std::vector<std::string> options = nvrtc().options_for(architecture);
    auto kernels = nvrtc().compiler.compile(sources, options, outputs);
    // ptxas may spill in order to fit one more block on a compute unit, unless it is told not to.
    options.emplace_back("--ptxas-options=--minnctapersm=1");
    for (std::size_t k = 0; k < kernels.size(); ++k) {
      if (resources_in(kernels[k][kLog]).value_or(Resources{}).spilled_registers > 0)
        kernels[k] = nvrtc().compiler.compile({sources[k]}, options, outputs)[0];
    }
    std::string object;
    nlohmann::json::to_msgpack(kernels, object);
    return object;
  }

  [[nodiscard]] std::map<std::string, Resources> resources(std::string_view object) const override {
    std::map<std::string, Resources> found;
    int number = 0;
    for (const std::string& log : parts_of(object, kLog)) {
      if (const auto used = resources_in(log)) found[kernel_name(number)] = *used;
      ++number;
    }
    return found;
  }

  /// PTX, as nothing but NVIDIA's own tools can disassemble a cubin.
  [[nodiscard]] std::map<std::string, std::string> assembly(
      std::string_view object, const Architecture& /*architecture*/) const override {
    std::map<std::string, std::string> texts;
    int number = 0;
    for (const std::string& ptx : parts_of(object, kPtx))
      texts[kernel_name(number++)] = ptx.c_str();
    return texts;
  }
};

}  // namespace

std::vector<std::string> cuda::cubins_in(std::string_view object) {
  return parts_of(object, kCubin);
}

const Driver& cuda_driver() {
  static const CudaDriver driver;
  return driver;
}

}  // namespace braze::codegen_gpu
