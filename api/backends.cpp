#include "api/backends.h"

#include "codegen_cpu/backend.h"
#include "codegen_gpu/backend.h"

namespace braze {
namespace {

constexpr std::string_view kEmulatedByDefault = "gfx942";

GpuTarget hardware_target(const Options& options, std::optional<DLDevice> memory) {
  const std::string& wanted = options.target.architecture;
  if (!memory && !wanted.empty()) return {parse_architecture(wanted)};
  const bool on_device = memory && memory->device_type != kDLCPU;
  const Gpu gpu = on_device ? gpu_at(memory->device_id) : current_gpu();
  Architecture architecture = parse_architecture(gpu.architecture);
  if (!memory) return {architecture};
  if (!wanted.empty() && parse_architecture(wanted).processor() != architecture.processor()) {
    fail(ErrorKind::InvalidArgument, "the target is {}, but GPU {} is a {}", wanted, gpu.ordinal,
         architecture.processor());
  }
  // Code for a bare processor runs whatever its features, so an exported model's is found.
  if (wanted == architecture.processor()) architecture = parse_architecture(wanted);
  if (!on_device && !gpu.reaches_host_memory) {
    fail(ErrorKind::Unsupported,
         "the tensors are in host memory, which GPU {} ({}) cannot reach; move them to it, or on "
         "an APU set HSA_XNACK=1",
         gpu.ordinal, gpu.architecture);
  }
  return {architecture, std::nullopt, gpu, *memory, options.verify};
}

}  // namespace

std::unique_ptr<Backend> choose_backend(const Options& options, std::optional<DLDevice> memory,
                                        const CodeStore* cache) {
  using enum Target::Kind;
  const Target& target = options.target;
  const bool on_device = memory && memory->device_type != kDLCPU;
  if (target.kind == Hip || (target.kind == Auto && on_device))
    return std::make_unique<GpuBackend>(hardware_target(options, memory), cache);
  if (on_device)
    fail(ErrorKind::Unsupported, "the tensors are on a GPU, but the target is {}",
         to_string(target));
  if (target.kind != Emulator)
    return std::make_unique<CpuBackend>(options.isa, options.autotune, options.quantize, cache);
  const std::string_view architecture =
      target.architecture.empty() ? kEmulatedByDefault : target.architecture;
  return std::make_unique<GpuBackend>(
      GpuTarget{parse_architecture(architecture), options.emulator_seed}, cache);
}

}  // namespace braze
