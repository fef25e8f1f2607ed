#include "codegen_gpu/program_compiler.h"

#include <chrono>
#include <unordered_map>

#include "codegen_gpu/driver/driver.h"

namespace braze::codegen_gpu {

ProgramCompiler::ProgramCompiler(const Driver& driver, Architecture architecture,
                                 const cache::CodeStore* cache, bool takes_any_pointer)
    : driver_(driver), architecture_(std::move(architecture)), cache_(cache) {
  const std::string_view alignment = !architecture_.needs_aligned_vectors ? "BZ_ANY_ADDRESS"
                                     : takes_any_pointer                  ? "BZ_UNALIGNED_POINTERS"
                                                                          : "BZ_ALIGNED_POINTERS";
  prelude_ = fmt::format("#define BZ_WAVE {}\n#define BZ_CORES {}\n#define BZ_ALIGNMENT {}\n{}\n",
                         architecture_.wave, static_cast<int>(architecture_.cores), alignment,
                         gpu_prelude_source());
}

CompiledKernels ProgramCompiler::compile(std::span<const GpuKernel> kernels,
                                         cache::EntryLabel label) const {
  CompiledKernels compiled;
  GpuProgram program{prelude_, {}};
  std::unordered_map<std::string, int> numbers;
  for (const GpuKernel& kernel : kernels) {
    const auto [known, is_new] = numbers.emplace(source_of(kernel, 0), compiled.count);
    if (is_new) program.kernels.push_back(source_of(kernel, compiled.count++));
    compiled.numbers.push_back(known->second);
  }
  if (kernels.empty()) return compiled;

  const std::string text = program.text();
  const Digest key = digest_parts({driver_.fingerprint(architecture_), text});
  if (auto cached = cache_ != nullptr ? cache_->get(key) : std::nullopt) {
    compiled.object = std::move(*cached);
    compiled.counts.cache_hits = compiled.count;
    return compiled;
  }
  const auto start = std::chrono::steady_clock::now();
  compiled.object = driver_.compile(program, architecture_);
  compiled.counts.compiled = compiled.count;
  if (cache_ == nullptr) return compiled;
  compiled.counts.cache_misses = compiled.count;
  label.kind = driver_.name();
  label.isa = architecture_.id;
  label.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  label.details["source"] = text.substr(prelude_.size());
  cache_->put(key, std::move(label), compiled.object);
  return compiled;
}

std::string source_of(const GpuKernel& kernel, int number) {
  return fmt::format("namespace bz {{\nextern \"C\" __global__ void __launch_bounds__({}) {}{}}}\n",
                     kernel.threads, kernel_name(number), kernel.text);
}

}  // namespace braze::codegen_gpu
