#include "api/compiler/target.h"

#include "codegen_gpu/driver/driver.h"
#include "support/error.h"

namespace braze::api {

Target parse_target(std::string_view text) {
  if (text == "auto" || text == "cpu") return {text == "auto"};
  const std::string_view name = text.substr(0, text.find(':'));
  const codegen_gpu::Driver* driver = codegen_gpu::driver_named(name);
  demand(driver != nullptr,
         "{:?} is not auto, cpu, hip[:gfxNNN], cuda[:sm_NN] or hip-emu[:gfxNNN or sm_NN]", text);
  return {false, driver, name == text ? "" : driver->architecture(text.substr(name.size() + 1)).id};
}

std::string to_string(const Target& target) {
  if (target.driver == nullptr) return target.is_auto ? "auto" : "cpu";
  return fmt::format("{}{}{}", target.driver->name(), target.architecture.empty() ? "" : ":",
                     target.architecture);
}

}  // namespace braze::api
