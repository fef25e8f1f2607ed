#pragma once

#include "codegen_gpu/driver/driver.h"

namespace braze::codegen_gpu {

inline std::shared_ptr<const Module> emulate(const GpuProgram& program,
                                             const std::string& architecture,
                                             std::uint32_t seed = 1) {
  const auto gpu = emulator_driver().open({.architecture = architecture, .emulator_seed = seed});
  return gpu->load(emulator_driver().compile(program, gpu->architecture()),
                   static_cast<int>(program.kernels.size()));
}

/// What one block leaves in `out`, with `t` as the thread's index.
inline std::vector<float> run_block(const std::string& body,
                                    const std::string& architecture = "gfx942",
                                    std::uint32_t seed = 1, std::uint32_t threads = 128,
                                    std::vector<float> out = std::vector<float>(256)) {
  const GpuProgram program{
      "", {"namespace bz { void kernel_0(float* out) { const int t = threadIdx.x;" + body + "}}"}};
  float* data = out.data();
  void* arguments = &data;
  emulate(program, architecture, seed)->launch({0, 1, threads, 512, &arguments});
  return out;
}

}  // namespace braze::codegen_gpu
