#pragma once

#include "codegen_gpu/emit/emitters.h"
#include "codegen_gpu/program_compiler.h"

namespace braze::codegen_gpu {

/// Times a step's candidates on the GPU, at the hinted sizes and on buffers of zeros.
class Autotuner {
 public:
  /// `cache` keeps the times, and may be null.
  Autotuner(const Driver& driver, const Gpu& gpu, const Program& program,
            const cache::CodeStore* cache)
      : compiler_(driver, gpu.architecture(), nullptr),
        gpu_(gpu),
        program_(program),
        cache_(cache) {}

  /// Its schedule says how the others did.
  GpuKernel fastest(Candidates candidates, const std::string& name);

 private:
  [[nodiscard]] std::vector<double> measure(const Candidates& candidates) const;

  ProgramCompiler compiler_;
  const Gpu& gpu_;
  const Program& program_;
  const cache::CodeStore* cache_;
  std::map<std::string, std::vector<double>> known_;  ///< Seconds, by key.
};

}  // namespace braze::codegen_gpu
