#include "codegen_gpu/driver/driver.h"

#include <algorithm>
#include <array>

namespace braze::codegen_gpu {

std::span<const Driver* const> all_drivers() {
  static const std::array drivers = {&hip_driver(), &cuda_driver(), &emulator_driver()};
  return drivers;
}

const Driver* driver_named(std::string_view name) {
  const auto found = std::ranges::find(all_drivers(), name, &Driver::name);
  return found != all_drivers().end() ? *found : nullptr;
}

const Driver* driver_of(DLDevice gpu_memory) {
  const auto found = std::ranges::find(all_drivers(), gpu_memory.device_type, &Driver::memory_type);
  return found != all_drivers().end() && gpu_memory.device_type != kDLCPU ? *found : nullptr;
}

}  // namespace braze::codegen_gpu
