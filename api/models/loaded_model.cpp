#include "api/models/loaded_model.h"

#include <fmt/ranges.h>

#include "codegen_gpu/driver/driver.h"

namespace braze::api {

DLDevice memory_of(const Target& target) {
  if (target.driver == nullptr || target.driver->memory_type() == kDLCPU) return {kDLCPU, 0};
  return target.driver->open({})->memory();
}

std::string describe_type(const Port& port) {
  std::vector<std::string> sizes;
  for (const std::int64_t size : port.shape) sizes.push_back(size < 0 ? "?" : std::to_string(size));
  return fmt::format("{}[{}]", dtype_name(port.dtype), fmt::join(sizes, ", "));
}

}  // namespace braze::api
