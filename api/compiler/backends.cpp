#include "api/compiler/backends.h"

#include "codegen_cpu/backend.h"
#include "codegen_gpu/backend.h"

namespace braze::api {
namespace {

codegen_gpu::GpuTarget gpu_target(const codegen_gpu::Driver& driver, const Options& options,
                                  std::optional<DLDevice> memory) {
  const std::string& wanted = options.target.architecture;
  if (!memory && !wanted.empty()) return {&driver, driver.architecture(wanted)};
  const bool on_device = memory && memory->device_type != kDLCPU;
  const std::shared_ptr<const codegen_gpu::Gpu> gpu =
      driver.open({.ordinal = on_device ? std::optional(memory->device_id) : std::nullopt,
                   .uses_host_memory = memory && !on_device,
                   .is_synchronous = options.verify,
                   .architecture = wanted,
                   .emulator_seed = options.emulator_seed});
  return {&driver, gpu->architecture(), gpu};
}

}  // namespace

std::unique_ptr<Backend> choose_backend(const Options& options, std::optional<DLDevice> memory,
                                        const cache::CodeStore* cache) {
  const Target& target = options.target;
  const codegen_gpu::Driver* driver = target.driver;
  if (memory && memory->device_type != kDLCPU) {
    driver = codegen_gpu::driver_of(*memory);
    if (driver == nullptr)
      fail(ErrorKind::Unsupported, "braze has no driver for the device that has the tensors");
    if (!target.is_auto && target.driver != driver) {
      fail(ErrorKind::Unsupported, "the tensors are on a GPU that needs the target {}, not {}",
           driver->name(), to_string(target));
    }
  }
  if (driver == nullptr)
    return std::make_unique<codegen_cpu::CpuBackend>(
        options.isa, options.autotune, options.quantize, options.matmul_precision, cache);
  codegen_gpu::GpuSettings settings{options.quantize, options.autotune, options.deterministic,
                                    options.tf32};
  if (options.cache) settings.later_cache = std::make_shared<const cache::Store>(options.store());
  return std::make_unique<codegen_gpu::GpuBackend>(gpu_target(*driver, options, memory),
                                                   std::move(settings), cache);
}

}  // namespace braze::api
