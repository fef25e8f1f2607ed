#include <nlohmann/json.hpp>

#include "codegen/jit/compiler.h"
#include "codegen_gpu/driver/hip/hip.h"
#include "codegen_gpu/driver/runtime_compiler.h"
#include "support/error.h"

namespace braze::codegen_gpu {
namespace {

const RuntimeCompiler& hiprtc() {
  static const RuntimeCompiler compiler("hiprtc", hip::rocm_search());
  return compiler;
}

/// hiprtc crashes on a processor that it lacks, so its compiler is asked for a list first.
bool knows(std::string_view processor) {
  static const SharedLibrary comgr(
      "amd_comgr",
      {{hiprtc().library().path().parent_path(), ""}, {"", ".3", ".2"}, hip::rocm_search().advice});
  int (*const name_of)(std::size_t, const char**) = comgr["amd_comgr_get_isa_name"];
  const char* name = nullptr;
  for (std::size_t k = 0; name_of(k, &name) == 0; ++k) {
    if (name == fmt::format("amdgcn-amd-amdhsa--{}", processor)) return true;
  }
  return false;
}

std::vector<std::string> options_for(const Architecture& architecture) {
  // Without contraction, a value that is computed twice has the same bits both times.
  return {"--offload-arch=" + architecture.id,
          "-O3",
          "-std=c++20",
          "-ffp-contract=off",
          "-fno-strict-aliasing",
          "-w"};
}

class HipDriver final : public Driver {
 public:
  [[nodiscard]] std::string_view name() const override { return "hip"; }
  [[nodiscard]] DLDeviceType memory_type() const override { return kDLROCM; }
  [[nodiscard]] Architecture architecture(std::string_view id) const override {
    return hip::architecture_named(id);
  }
  [[nodiscard]] std::shared_ptr<const Gpu> open(const GpuRequest& request) const override {
    return open_card(*this, hip::api(), request);
  }

  [[nodiscard]] std::string compiler() const override { return hiprtc().library().path(); }
  [[nodiscard]] std::string fingerprint(const Architecture& architecture) const override {
    return hiprtc().fingerprint(options_for(architecture));
  }
  [[nodiscard]] std::string compile(const GpuProgram& program,
                                    const Architecture& architecture) const override {
    if (!knows(architecture.processor())) {
      fail(ErrorKind::Unsupported, "{} cannot compile for {}; a later ROCm may", compiler(),
           architecture.processor());
    }
    // hiprtc is slow to start, so it gets all kernels at once.
    return hiprtc().compile({program.text()}, options_for(architecture), {"Code"})[0][0];
  }

  [[nodiscard]] std::map<std::string, Resources> resources(std::string_view object) const override {
    constexpr std::uint32_t kAmdGpuMetadata = 32;
    const auto metadata = nlohmann::json::from_msgpack(elf_note(object, kAmdGpuMetadata));
    std::map<std::string, Resources> found;
    for (const nlohmann::json& kernel : metadata.at("amdhsa.kernels")) {
      found[kernel.at(".name")] = {kernel.at(".vgpr_count"), kernel.value(".vgpr_spill_count", 0),
                                   kernel.at(".private_segment_fixed_size")};
    }
    return found;
  }

  [[nodiscard]] std::map<std::string, std::string> assembly(
      std::string_view object, const Architecture& architecture) const override {
    return disassemble(object, architecture.processor());
  }
};

}  // namespace

const Driver& hip_driver() {
  static const HipDriver driver;
  return driver;
}

}  // namespace braze::codegen_gpu
