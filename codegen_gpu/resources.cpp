#include "codegen_gpu/resources.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "jit/object_file.h"

namespace braze {

std::map<std::string, Resources> resources_of(std::string_view code_object) {
  constexpr std::uint32_t kAmdGpuMetadata = 32;
  const auto metadata = nlohmann::json::from_msgpack(elf_note(code_object, kAmdGpuMetadata));
  std::map<std::string, Resources> resources;
  for (const nlohmann::json& kernel : metadata.at("amdhsa.kernels")) {
    resources[kernel.at(".name")] = {kernel.at(".vgpr_count"), kernel.at(".sgpr_count"),
                                     kernel.value(".vgpr_spill_count", 0),
                                     kernel.at(".private_segment_fixed_size")};
  }
  return resources;
}

std::string describe(const Resources& resources, std::int64_t lds_bytes, int threads,
                     const Architecture& architecture) {
  return fmt::format(
      "{} VGPRs, {} SGPRs, {} spilled, {} B private, {} B of LDS, occupancy {} of {} waves",
      resources.vector_registers, resources.scalar_registers, resources.spilled_registers,
      resources.private_bytes, lds_bytes,
      architecture.occupancy(resources.vector_registers, lds_bytes, threads),
      architecture.most_waves);
}

}  // namespace braze
